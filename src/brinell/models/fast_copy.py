"""A cheaper pass through unchanged torch code: BatchNorm folded, weights laid out channels-last.

The calls are rewritten as they happen. Nothing is traced or copied whole, so it serves functions and
models with control flow too, and the caller's tensors are never written to.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from brinell.models import stem, winograd
from brinell.models.network import RawForward

Arguments = dict[str, Any]

_CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_BATCH_NORM = ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps")
# Winograd's kernels are large, and repay their reading from this many images on; if their activations fit.
_WINOGRAD_BATCH, _MOST_ACTIVATIONS = 8, 30_000_000


def _named(names: Sequence[str], args: Sequence[Any], kwargs: Any) -> Arguments:
    return dict(zip(names, args, strict=False)) | (kwargs or {})


class Recorder(TorchFunctionMode):
    """Watches one pass for convolutions whose result goes only into a BatchNorm."""

    def __init__(self) -> None:
        super().__init__()
        # Results are held, so that their ids stay their own.
        self._convolutions: dict[int, tuple[Tensor, Arguments]] = {}
        self._norm_after: dict[int, Arguments] = {}
        self._uses: Counter[int] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            self._uses.update(id(leaf) for leaf in tree_leaves((args, kwargs)) if id(leaf) in self._convolutions)
        if func is torch.conv2d:
            self._convolutions[id(result)] = result, _named(_CONVOLUTION, args, kwargs)
        elif func is functional.batch_norm:
            norm = _named(_BATCH_NORM, args, kwargs)
            if id(norm["input"]) in self._convolutions and not norm["training"]:
                self._norm_after[id(norm["input"])] = norm
        return result

    @property
    def suits_winograd(self) -> bool:
        """The layers decide, as a timing would make the results depend on the machine's load."""
        calls = [call for _, call in self._convolutions.values() if len(call) == len(_CONVOLUTION)]
        return torch.get_num_threads() == 1 and any(
            winograd.suits(call["input"], call["weight"], *(call[name] for name in _CONVOLUTION[3:]))
            and winograd.gains_much(call["input"])
            for call in calls
        )

    @property
    def winograd_batch_size(self) -> int:
        activations = sum(result[0].numel() for result, _ in self._convolutions.values())
        return min(_WINOGRAD_BATCH, _MOST_ACTIVATIONS // activations)

    def faster(self, forward: RawForward, *, by_winograd: bool = False) -> RawForward | None:
        """The recorded function in its fast form; None if it has no convolutions."""
        folded = self.folded()
        folded.winograd = winograd.Winograd() if by_winograd else None

        def fast(images: Tensor) -> object:
            with folded:
                return forward(images.contiguous(memory_format=torch.channels_last))

        return fast if folded.replaced else None

    @torch.no_grad()
    def folded(self) -> "Folded":
        mode = Folded()
        for key, (_, convolution) in self._convolutions.items():
            original = weight = convolution["weight"]
            bias, norm = convolution.get("bias"), self._norm_after.get(key)
            if norm and self._uses[key] == 1:
                weight, bias = fuse_conv_bn_weights(
                    weight, bias, norm["running_mean"], norm["running_var"], norm["eps"], norm["weight"], norm["bias"]
                )
                mode.skipped.add(norm["running_mean"])
            weight = weight.detach().contiguous(memory_format=torch.channels_last)
            mode.replaced[original] = weight, None if bias is None else bias.detach()
        return mode


class Folded(TorchFunctionMode):
    """Swaps in the folded weights. Its results must be compared with the model's before use."""

    def __init__(self) -> None:
        super().__init__()
        self.replaced: dict[Tensor, tuple[Tensor, Tensor | None]] = {}
        self.skipped: set[Tensor] = set()
        self.winograd: winograd.Winograd | None = None

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and len(args) > 2 and args[1] in self.replaced:
            args = (args[0], *self.replaced[args[1]], *args[3:])
            if self.winograd and len(args) == len(_CONVOLUTION):
                return _rewritten(self.winograd, *args)
        elif func is functional.batch_norm and args[1] in self.skipped:
            return args[0]
        return func(*args, **(kwargs or {}))


def _rewritten(wide: winograd.Winograd, images: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    if winograd.suits(images, weight, *settings):
        return wide(images, weight, bias)
    if images.requires_grad and stem.is_stem(images, *settings):
        return stem.unstrided(images, weight, bias, settings[1])
    return torch.conv2d(images, weight, bias, *settings)
