"""For each ATen operator that has a rule, the layers that it stands for. Views need none."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from brinell.certification.layers import Average, Convolution, Dense, Maximum, Relu, Scale, Shape, Shift, Sliding, Sum
from brinell.certification.tape import ACROSS_IMAGES, NoRuleError, Tape


@dataclass(frozen=True)
class Call:
    """One use of an operator. Its operands were read before it ran, since it may have overwritten them."""

    tape: Tape
    operator: Any
    given: dict[str, Any]
    """The arguments, by their names in the operator's schema."""
    steps: dict[int, int]
    """The step of each live argument, by its id."""
    result: Tensor

    @property
    def shape(self) -> Shape:
        return tuple(self.result.shape[1:])

    def is_live(self, name: str) -> bool:
        return id(self.given[name]) in self.steps

    def step(self, name: str = "self") -> int:
        if not self.is_live(name):
            raise NoRuleError("weights that depend on the image")
        return self.steps[id(self.given[name])]

    def spread(self, name: str) -> int:
        """A live operand, broadcast to the result's shape."""
        step = self.step(name)
        if self.given[name].shape == self.result.shape:
            return step
        return self.tape.rearranged([step], self.tape.tags([step])[0].expand(self.result.shape), self.result)

    def constant(self, name: str) -> Callable[[], Tensor]:
        return self.tape.for_any_batch(self.given[name], self.result.ndim)

    def again(self) -> Callable[[Tensor], Tensor]:
        """The operator with the same settings, for any batch."""
        operator, settings = self.operator, {name: v for name, v in self.given.items() if name not in ("self", "dtype")}
        return lambda values: tree_leaves(operator(values, **settings))[0]


def _move(call: Call) -> int:
    """An operator that only copies values about shows how on their tags."""
    tags = dict(zip(call.steps, call.tape.tags([*call.steps.values()]), strict=True))

    def tagged(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            if id(tensor) in tags:
                raise NoRuleError("an index that depends on the image")
            return tensor.cpu()
        return tags.get(id(tensor), torch.zeros(tensor.shape, dtype=torch.float64))

    given = tree_map_only(Tensor, tagged, call.given) | ({"value": 0} if "value" in call.given else {})
    return call.tape.rearranged([*call.steps.values()], call.operator(*_in_order(call, given), **given), call.result)


def _in_order(call: Call, given: dict[str, Any]) -> list[Any]:
    """Take out the arguments that are passed by position."""
    return [given.pop(argument.name) for argument in call.operator._schema.arguments if not argument.kwarg_only]


def _times(call: Call, step: int, factor: float) -> int:
    return step if factor == 1 else call.tape.then(step, Scale, factor)


def _plus(call: Call, step: int, constant: Any, factor: float = 1) -> int:
    return call.tape.then(step, lambda bias: Shift(bias * factor), constant)


def _weighted_sum(call: Call, factors: dict[str, float]) -> int:
    live = [_times(call, call.spread(name), factor) for name, factor in factors.items() if call.is_live(name)]
    if len(live) == 2:
        return call.tape.add(Sum, live, call.shape)
    name = next(name for name in factors if not call.is_live(name))
    return _plus(call, live[0], call.constant(name), factors[name])


def _multiply(call: Call) -> int:
    if call.is_live("self") and call.is_live("other"):
        raise NoRuleError("a product of two activations")
    live, fixed = ("self", "other") if call.is_live("self") else ("other", "self")
    return call.tape.then(call.spread(live), Scale, call.constant(fixed))


def _divide(call: Call) -> int:
    if call.is_live("other") or call.given.get("rounding_mode"):
        raise NoRuleError("a division by an activation, or with rounding")
    return call.tape.then(call.spread("self"), lambda divisor: Scale(1 / divisor), call.constant("other"))


def _per_channel(call: Call, step: int, make: Callable[..., Any], *constants: Any) -> int:
    shape = (-1, *[1] * (call.result.ndim - 2))
    return call.tape.then(step, lambda *values: make(*(value.reshape(shape) for value in values)), *constants)


def _convolution(call: Call) -> int:
    given = call.given
    if given["transposed"] or given["weight"].ndim != 4:
        raise NoRuleError("a convolution that is transposed, or not 2-D")
    stride, padding, dilation = (_pair(given[name]) for name in ("stride", "padding", "dilation"))
    make = partial(Convolution, stride=stride, padding=padding, dilation=dilation, groups=given["groups"])
    step = call.tape.add(make, [call.step("input")], call.shape, given["weight"])
    return step if given["bias"] is None else _per_channel(call, step, Shift, given["bias"])


def _product(call: Call, left: str) -> int:
    return call.tape.add(Dense, [call.step(left)], call.shape, call.given["mat2"])


def _product_and_bias(call: Call) -> int:
    step = _times(call, _product(call, "mat1"), call.given["alpha"])
    if call.is_live("self"):
        return call.tape.add(Sum, [step, _times(call, call.spread("self"), call.given["beta"])], call.shape)
    return _plus(call, step, call.constant("self"), call.given["beta"])


def _batch_norm(call: Call) -> int:
    given = call.given
    if given.get("training") or given.get("running_mean") is None:
        raise NoRuleError("normalisation by the statistics of the batch")
    small, gain = given.get("eps", given.get("epsilon")), 1 if given["weight"] is None else given["weight"]
    step = _per_channel(call, call.step("input"), lambda mean: Shift(-mean), given["running_mean"])
    step = _per_channel(call, step, lambda gain, var: Scale(gain / (var + small).sqrt()), gain, given["running_var"])
    return step if given["bias"] is None else _per_channel(call, step, Shift, given["bias"])


def _at_least(call: Call, step: int, floor: Callable[[], Tensor], sign: int) -> int:
    """The larger of a value and `floor`; with sign -1, the smaller."""
    above = call.tape.then(_plus(call, _times(call, step, sign), floor, -sign), Relu)
    return _plus(call, _times(call, above, sign), floor)


def _clamp(call: Call) -> int:
    step = call.spread("self")
    for name, sign in (("min", 1), ("min_val", 1), ("max", -1), ("max_val", -1)):
        if (limit := call.given.get(name)) is not None:
            plain = sign == 1 and not isinstance(limit, Tensor) and limit == 0
            step = call.tape.then(step, Relu) if plain else _at_least(call, step, call.constant(name), sign)
    return step


def _leaky(call: Call, slope: Any) -> int:
    """slope x + (1 - slope) relu(x), which intervals follow exactly for a slope from 0 to 1."""
    tape, step = call.tape, call.step()
    bent = tape.then(tape.then(step, Relu), lambda slope: Scale(1 - slope), slope)
    return tape.add(Sum, [tape.then(step, Scale, slope), bent], call.shape)


def _reduced_axes(call: Call) -> list[int]:
    dims = call.given.get("dim")
    axes = [axis % call.given["self"].ndim for axis in ([dims] if isinstance(dims, int) else dims or [0])]
    if 0 in axes:
        raise NoRuleError(ACROSS_IMAGES)
    return axes


def _average(call: Call, terms: int) -> int:
    function = call.again()
    return call.tape.add(lambda: Average(function, terms), [call.step()], call.shape)


def _pool_average(call: Call) -> int:
    if (call.given["divisor_override"] or 1) < 0:
        raise NoRuleError("a negative divisor")
    return _average(call, math.prod(_pair(call.given["kernel_size"])))


def _adaptive_average(call: Call) -> int:
    sides = zip(call.given["self"].shape[-2:], call.shape[-2:], strict=True)
    return _average(call, math.prod(max(old // new, new // old) + 2 for old, new in sides))


def _pair(values: list[int]) -> list[int]:
    return (list(values) * 2)[:2]


def _maximum(call: Call, windows: Tensor, sliding: Sliding | None = None) -> int:
    function, windows = call.again(), windows.reshape(math.prod(call.shape), -1).to(call.result.device)
    return call.tape.add(lambda: Maximum(function, windows, sliding), [call.step()], call.shape)


def _places(call: Call) -> Tensor:
    shape = call.given["self"].shape[1:]
    return torch.arange(shape.numel()).view(shape)


def _windows(call: Call, down: Tensor, across: Tensor) -> Tensor:
    """From the rows and columns that each output reads. Those outside the map read nothing."""
    places = _places(call)
    if places.ndim != 3:
        raise NoRuleError(ACROSS_IMAGES)
    down, across = (line.clamp(-1, side) for line, side in zip((down, across), places.shape[1:], strict=True))
    return functional.pad(places, (0, 1, 0, 1), value=-1)[:, down[:, None, :, None], across[None, :, None, :]]


def _pool_maximum(call: Call) -> int:
    kernel, padding, dilation = (_pair(call.given[name]) for name in ("kernel_size", "padding", "dilation"))
    stride = _pair(call.given["stride"] or kernel)
    span = [(side - 1) * gap + 1 for side, gap in zip(kernel, dilation, strict=True)]
    lines = [
        torch.arange(side)[:, None] * stride[axis] - padding[axis] + torch.arange(0, span[axis], dilation[axis])
        for axis, side in enumerate(call.shape[-2:])
    ]
    return _maximum(call, _windows(call, *lines), Sliding(tuple(span), tuple(stride), tuple(padding)))


def _adaptive_maximum(call: Call) -> int:
    lines = []
    for old, new in zip(call.given["self"].shape[-2:], call.shape[-2:], strict=True):
        each = torch.arange(new)[:, None]
        start, end = each * old // new, -(-(each + 1) * old // new)
        line = start + torch.arange(int((end - start).max()))
        lines.append(line.where(line < end, -1))
    return _maximum(call, _windows(call, *lines))


def _axis_maximum(call: Call) -> int:
    if "other" in call.given:
        raise NoRuleError("a maximum of two tensors")
    axes = [axis - 1 for axis in _reduced_axes(call)]
    return _maximum(call, _places(call).movedim(axes, list(range(-len(axes), 0))))


def _each(names: str, rule: Callable[[Call], int]) -> dict[str, Callable[[Call], int]]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Callable[[Call], int]] = {
    **_each("cat stack copy flip roll repeat index index_select pixel_shuffle pixel_unshuffle channel_shuffle", _move),
    **_each("constant_pad_nd reflection_pad2d replication_pad2d", _move),
    "clone": Call.step,
    # A cast may round.
    "_to_copy": lambda call: call.tape.then(call.step(), Scale, 1),
    "add": lambda call: _weighted_sum(call, {"self": 1, "other": call.given["alpha"]}),
    "sub": lambda call: _weighted_sum(call, {"self": 1, "other": -call.given["alpha"]}),
    "rsub": lambda call: _weighted_sum(call, {"self": -call.given["alpha"], "other": 1}),
    "neg": lambda call: _times(call, call.step(), -1),
    "mul": _multiply,
    "div": _divide,
    **_each("convolution _convolution", _convolution),
    "mm": lambda call: _product(call, "self"),
    "addmm": _product_and_bias,
    **_each("native_batch_norm cudnn_batch_norm miopen_batch_norm", _batch_norm),
    **_each("_native_batch_norm_legit _native_batch_norm_legit_no_training", _batch_norm),
    "relu": lambda call: call.tape.then(call.step(), Relu),
    **_each("clamp clamp_min clamp_max hardtanh", _clamp),
    "leaky_relu": lambda call: _leaky(call, call.given["negative_slope"]),
    "_prelu_kernel": lambda call: _leaky(call, call.constant("weight")),
    **_each(
        "mean sum", lambda call: _average(call, math.prod(call.given["self"].shape[a] for a in _reduced_axes(call)))
    ),
    "avg_pool2d": _pool_average,
    "_adaptive_avg_pool2d": _adaptive_average,
    "max_pool2d_with_indices": _pool_maximum,
    "adaptive_max_pool2d": _adaptive_maximum,
    **_each("amax max", _axis_maximum),
}
