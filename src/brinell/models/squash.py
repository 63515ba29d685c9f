"""Watch torch code for its last softmax or sigmoid.

The values that went in give the same verdicts, and do not saturate: a float32 sigmoid is exactly 1
from a logit of 17, and then has no gradient.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from brinell.models.calls import Call, is_scripted, watching

_SIGMOIDS = {"sigmoid", "special_expit"}
_SOFTMAXES = {"softmax", "special_softmax"}


class LastSquash:
    _before: Tensor | None = None
    _after: Tensor | None = None
    was_sigmoid = False

    def note(self, call: Call, result: Any) -> None:
        if call.name in _SIGMOIDS | _SOFTMAXES and not call.in_place:
            self._before, self._after, self.was_sigmoid = call.tensors[0], result, call.name in _SIGMOIDS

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


@contextmanager
def watch_squash(modules: Sequence[nn.Module]) -> Iterator[LastSquash]:
    squash = LastSquash()
    with watching(squash.note, scripted=is_scripted(modules)):
        yield squash
