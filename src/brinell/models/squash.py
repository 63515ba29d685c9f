"""Watch torch code for its last softmax or sigmoid.

The values that went in give the same verdicts, and do not saturate: a float32 sigmoid is exactly 1
from a logit of 17, and then has no gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_SIGMOIDS = {"sigmoid", "special_expit", "sigmoid.default"}
_SOFTMAXES = {"softmax", "special_softmax", "_softmax.default"}


class _LastSquash:
    _before: Tensor | None = None
    _after: Tensor | None = None
    was_sigmoid = False

    def _watch(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if args and (name in _SIGMOIDS or name in _SOFTMAXES):
            self._before, self._after, self.was_sigmoid = args[0], result, name in _SIGMOIDS
        return result

    def undo(self, scores: Tensor, *, logged: bool = False) -> Tensor | None:
        """The logits behind `scores`, if these are what the last squash returned, or [1 - p, p] of it.

        With `logged`, they are the logarithm of that.
        """
        if self._before is None or self._after is None or self._after.numel() % len(scores):
            return None
        before, after = (values.reshape(len(scores), -1) for values in (self._before, self._after))
        forms = [(after, before)]
        if self.was_sigmoid and after.shape[1] == 1:
            forms += [(torch.cat([1 - after, after], 1), before), (torch.cat([after, 1 - after], 1), -before)]
        for form, logits in forms:
            if form.shape == scores.shape and torch.allclose(
                (form.log() if logged else form).to(scores), scores, 0, 0, equal_nan=True
            ):
                return logits
        return None


class _InPython(_LastSquash, TorchFunctionMode):
    __torch_function__ = _LastSquash._watch


class _InTorchScript(_LastSquash, TorchDispatchMode):
    """Slower, but sees the calls that never pass through Python."""

    __torch_dispatch__ = _LastSquash._watch


def watch_squash(modules: Sequence[torch.nn.Module]) -> _InPython | _InTorchScript:
    scripted = any(isinstance(module, torch.jit.ScriptModule) for module in modules)
    mode: Callable[[], _InPython | _InTorchScript] = _InTorchScript if scripted else _InPython
    return mode()
