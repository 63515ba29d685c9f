"""Gradients that see across flat regions: each nonlinearity keeps its value, and takes its slope over a wide span."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from brinell.core.norms import per_image

_SATURATING = {"sigmoid", "tanh", "hardsigmoid"}
_KINKED = {"relu", "relu6", "leaky_relu", "hardtanh", "hardswish", "elu", "gelu", "silu", "threshold"}
_CLIPPING = {"clamp", "clamp_min", "clamp_max", "clip"}
_WEIGHTED = {"conv2d", "linear", "matmul", "addmm"}
# An attack moves the first layer's units far more, for their spread, than those of later ones.
_LATER_LAYERS = 0.1


class SoftBackward(TorchFunctionMode):
    """For one pass. `softness` is the span for each image, in standard deviations of a channel's values."""

    def __init__(self, softness: Tensor) -> None:
        super().__init__()
        self._softness, self._weighted, self._first = softness, False, True

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        kind = name.removesuffix("_")
        self._weighted |= kind in _WEIGHTED
        if kind not in _SATURATING | _KINKED | _CLIPPING or not args or not self._is_batch(args[0]):
            return func(*args, **kwargs)
        values = args[0].detach()
        span = self._span(values, 1 if self._first or kind in _SATURATING else _LATER_LAYERS)
        self._first &= not self._weighted
        with torch.no_grad():
            slope = (func(values + span, *args[1:], **kwargs) - func(values - span, *args[1:], **kwargs)).div_(2 * span)
            result = func(values.clone(), *args[1:], **kwargs)
        result = result.addcmul(slope, args[0] - values)
        return args[0].copy_(result) if name.endswith("_") or kwargs.get("inplace") else result

    def _is_batch(self, values: Any) -> bool:
        return isinstance(values, Tensor) and values.requires_grad and values.shape[:1] == self._softness.shape

    def _span(self, values: Tensor, share: float) -> Tensor:
        several = [axis for axis in range(1, values.ndim) if values.shape[axis] > 1]
        over = several[1:] if values.ndim == 4 and len(several) == 3 else several
        centred = values - values.mean(over, keepdim=True) if over else values
        spread = centred.square().mean(over, keepdim=True).sqrt() if over else values.abs()
        # A span that vanished beside the values themselves would give a slope of 0.
        return (spread * per_image(self._softness * share, values)).maximum(values.abs().mul_(1e-4).add_(1e-12))
