"""The kinds of call that block a gradient: their names in words, and the slopes that stand in for theirs."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from brinell.models.calls import Call

EXITS = {"numpy", "array", "tolist", "item", "dlpack"}
ALIASES = {"detach", "data"}
_COPIES = {"tensor", "new_tensor", "deepcopy"}
_ROUNDINGS = {"round", "floor", "ceil", "trunc", "fix", "quantize_per_tensor", "quantize_per_channel"}
_DIVISIONS = {"floor_divide", "floordiv"}
_REMAINDERS = {"remainder", "fmod", "mod", "frac"}
_CASTS = {"to", "to_copy", "type", "type_as", "byte", "char", "short", "int", "long", "dequantize"}
_SIGNS = {"sign", "sgn", "heaviside"}
_ABOVE = {"gt", "ge", "greater", "greater_equal"}
_BELOW = {"lt", "le", "less", "less_equal"}


class Kind(IntEnum):
    """Where several are seen, the first is the likeliest cause: code often detaches in order to round."""

    OUTSIDE = 0
    CUSTOM = 1
    ROUNDING = 2
    CAST = 3
    CUT = 4
    SWITCHED_OFF = 5
    THRESHOLD = 6
    OTHER = 7
    UNEVEN = 8


_PHRASES = {
    Kind.OUTSIDE: "a step outside torch (NumPy or Pillow)",
    Kind.CUSTOM: "a step with its own backward pass ({})",
    Kind.ROUNDING: "a rounding step ({})",
    Kind.CAST: "a cast to whole numbers",
    Kind.CUT: "a cut in the graph ({})",
    Kind.SWITCHED_OFF: "a step run with gradients switched off",
    Kind.THRESHOLD: "a threshold ({})",
    Kind.OTHER: "a step without a gradient ({})",
    Kind.UNEVEN: "a step with a misleading slope before the first layer",
}

Sightings = dict[Kind, str]
"""The first call of each kind, by name."""


def describe(seen: Sightings) -> str:
    return _PHRASES[min(seen)].format(seen[min(seen)]) if seen else "a step without a gradient"


def kind_of_call(call: Call) -> Kind | None:
    """Which kind of blocker the call is by its name and arguments alone."""
    name = call.name
    if name in EXITS:
        return Kind.OUTSIDE
    if name in _ROUNDINGS or name in _REMAINDERS or _divides_and_rounds(call):
        return Kind.ROUNDING
    if name in ALIASES or name in _COPIES:
        return Kind.CUT
    return Kind.THRESHOLD if name in _SIGNS or name in _ABOVE or name in _BELOW else None


def kind_of_loss(call: Call) -> Kind | None:
    """Why another call's result has no gradient. None where it never stood for its argument's values."""
    if call.name.endswith("_like") or call.name.startswith(("new_", "is", "arg")):
        return None
    return Kind.CAST if call.name in _CASTS else Kind.OTHER


def stand_in_slope(call: Call, live: Callable[[Tensor], Tensor]) -> Tensor | None:
    """Something whose gradient should replace the call's. `live` gives an argument's form that has one."""
    operands = (*call.args, *(call.kwargs[key] for key in ("input", "other") if key in call.kwargs))
    first, *rest = (live(value) if isinstance(value, Tensor) else value for value in operands)
    other: Any = rest[0] if rest else None
    slope: Tensor | None = None
    if call.name in _ROUNDINGS or call.name in _CASTS or call.name in _COPIES:
        slope = other if call.name == "new_tensor" else first
    elif call.name in _REMAINDERS:
        # What is left of x - x % step is a rounding.
        slope = first * 0
    elif _divides_and_rounds(call):
        slope = first / other
    elif call.name in _SIGNS:
        slope = _soft_sign(first)
    elif call.name in _ABOVE or call.name in _BELOW:
        slope = _soft_sign(first - other) * (0.5 if call.name in _ABOVE else -0.5)
    elif call.name == "where" and len(rest) == 2 and first.is_floating_point():
        slope = first * rest[0] + (1 - first) * rest[1]
    return slope if isinstance(slope, Tensor) else None


def _divides_and_rounds(call: Call) -> bool:
    return call.name in _DIVISIONS or call.kwargs.get("rounding_mode") is not None


def _soft_sign(values: Tensor) -> Tensor:
    """As wide as the values are spread, so that none is left without a slope."""
    spread = values.detach().abs().nanmean() * 2
    return torch.nn.functional.softsign(values / spread.clamp_min(torch.finfo(values.dtype).eps))


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, value: Tensor, _slope: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient


def straight_through(value: Tensor, slope: Tensor) -> Tensor:
    """Exactly `value` in the forward pass, and `slope` in the backward pass."""
    result: Tensor = _StraightThrough.apply(value.detach(), slope.expand_as(value))
    return result
