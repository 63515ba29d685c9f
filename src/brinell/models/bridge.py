"""A straight-through gradient (BPDA) around whatever blocks the model's own, in unchanged code.

The model runs as deployed, on tensors without a graph, so no detach(), no_grad or numpy() can hurt.
Beside each tensor that follows from the images, a mode keeps a twin with the same values and a graph,
and makes each call on the twins. Where the trail is lost, a fitted line picks it up at the next layer.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, enable_reentrant_dispatch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from brinell.core.model import Forward
from brinell.models.blockers import (
    ALIASES,
    EXITS,
    Kind,
    Sightings,
    kind_of_call,
    kind_of_loss,
    stand_in_slope,
    straight_through,
)
from brinell.models.calls import Call
from brinell.models.lines import Line, fit_line, regression

_ABOUT_THE_GRAPH = {"requires_grad", "set_requires_grad"}


@dataclass
class Bridge:
    """`forward` with the same logits and a gradient. Its lines are fitted on the first batch, and then kept."""

    forward: Forward
    thresholds: bool = False
    """Give comparisons a slope too, which is wrong where they only make a mask."""
    past_front: bool = False
    """Take a straight line from the images to the first layer, whatever lies between."""
    leave_out: bool = False
    """Take that line in the forward pass as well. This changes the logits."""
    scripted: bool = False
    """Work below Python, which is slower but sees into TorchScript."""
    seen: Sightings = field(default_factory=dict, init=False)
    """What it had to cross; with `past_front`, only behind the line."""
    lines: dict[Hashable, tuple[str, Line] | None] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, images: Tensor) -> Tensor:
        if not images.requires_grad:
            # The trail is a graph, so leaving the front out needs one even where the caller does not.
            return self(images.detach().requires_grad_()).detach() if self.leave_out else self.forward(images)
        twins = _Twins(self, images)
        mode = _InTorchScript(twins) if self.scripted else _InPython(twins)
        with torch.no_grad(), mode:
            logits = self.forward(twins.images)
        return twins.finish(logits)


class _Twins:
    """The state of one pass. A float shares its memory with its twin; other types get a float twin."""

    def __init__(self, bridge: Bridge, images: Tensor) -> None:
        self._bridge = bridge
        # The model's tensors are held too, so that their ids stay their own.
        self._pairs: dict[int, tuple[Tensor, Tensor]] = {}
        self._anchors = {"images": images}
        """Where a lost trail may have come from."""
        self._depth = 0
        self.images = images.detach() if bridge.past_front else self._shown(images)

    def handle(self, call: Call) -> Any:
        if call.layer_input is None and not any(map(self._has, call.tensors)):
            return call.run()
        with torch.inference_mode(False), torch.enable_grad():
            self._pick_up_trail(call)
            if any(map(self._has, call.tensors)):
                return self._follow(call)
        return call.run()

    def finish(self, logits: Tensor) -> Tensor:
        """Scores may have left torch only for a last step."""
        if not self._has(logits) and "exit" in self._anchors and self._anchors["exit"].shape == logits.shape:
            self._rejoin(logits, "scores", {"exit": self._anchors["exit"]})
        return self._smooth(logits)

    def without_history(self, result: Tensor) -> Tensor:
        """The dispatcher wants to mark a result as a view itself."""
        if not result._is_view():
            return result
        return self._link(result.detach(), self._live(result)) if self._has(result) else result.detach()

    def _follow(self, call: Call) -> Any:
        kind = kind_of_call(call)
        self._note(kind, call)
        if call.name in EXITS:
            self._mark_exit(self._live(call.tensors[0]))
            return call.run(self._plain)
        if call.name in ALIASES:
            return self._link(self._plain(call.args[0]).detach(), self._live(call.args[0]))
        if call.name in _ABOUT_THE_GRAPH and (call.in_place or len(call.args) > 1):
            return call.args[0] if call.in_place else None
        if kind is Kind.THRESHOLD and not self._bridge.thresholds:
            return self._natively(call)
        if kind is not None or any(self._has(tensor) and not _is_smooth(tensor) for tensor in call.tensors):
            return self._with_slope(call)
        return self._natively(call)

    def _natively(self, call: Call) -> Any:
        """Let autograd see the call."""
        if call.in_place and _is_smooth(target := call.tensors[0]) and not self._has(target):
            self._link(target, _usable(target).detach())
        try:
            result = call.run(self._smooth)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            # Autograd refuses some calls that are fine without it, such as those with out=.
            result = call.run(self._plain)
        if call.in_place and isinstance(result, Tensor):
            return call.tensors[0]
        if isinstance(result, Tensor) and not result.requires_grad:
            return self._after_loss(call, result)
        return tree_map_only(Tensor, self._shown, result) if isinstance(result, Tensor | tuple | list) else result

    def _with_slope(self, call: Call) -> Any:
        """Take the values from the call itself, and the gradient from something smoother."""
        slope = self._slope(call)
        if slope is None:
            return self._natively(call)
        target = call.tensors[0]
        if call.in_place and _is_smooth(target) and self._has(target):
            # Written into the twin, so that its views and its base learn of it.
            value = self._plain(target).clone()
            call.run(lambda tensor: value if tensor is target else self._plain(tensor))
            with suppress(RuntimeError):
                self._live(target).copy_(straight_through(value, slope))
                return target
        result = call.run(self._plain)
        if call.in_place:
            return self._link(target, straight_through(_as_float(target), slope))
        return self._joined(result, slope) if isinstance(result, Tensor) else result

    def _slope(self, call: Call) -> Tensor | None:
        """By a rule for the call, or else by making it on floats in place of whole numbers."""
        with suppress(RuntimeError, TypeError, IndexError, ValueError):
            slope = stand_in_slope(call, self._live)
            if slope is None:
                slope = call.run(lambda tensor: self._live(tensor).clone() if call.in_place else self._live(tensor))
            if isinstance(slope, Tensor) and slope.requires_grad:
                return slope
        return None

    def _after_loss(self, call: Call, result: Tensor) -> Tensor:
        """A cast, a lookup table or a bit mask works value by value, so a line can stand in for it."""
        kind = kind_of_loss(call)
        sources = [self._live(tensor) for tensor in call.tensors if self._has(tensor) and tensor.shape == result.shape]
        if kind is None or not sources or result.dtype == torch.bool or result.is_complex():
            return result
        self._note(kind, call)
        if kind is Kind.CAST:
            return self._joined(result, sources[0]) if self._has(call.tensors[0]) else result
        slope, _ = regression(sources[0].detach(), _as_float(result).to(sources[0]))
        return self._joined(result, sources[0] * slope)

    def _pick_up_trail(self, call: Call) -> None:
        """Rejoin a batch that enters a layer, or that comes back from outside and meets one with a twin."""
        if (batch := call.layer_input) is not None:
            images = self._anchors["images"]
            # A blur or a colour transform looks like a layer, but what comes out is still a picture.
            still_in_front = not self._has(batch) or (batch.ndim == 4 and batch.shape[1] == images.shape[1])
            if self._bridge.past_front and still_in_front:
                self._rejoin(batch, call.name, {"images": images})
            elif not any(map(self._has, call.tensors)):
                self._rejoin(batch, call.name, self._anchors)
            self._depth += 1
        elif "exit" in self._anchors and len(call.tensors) == 2 and not call.name.endswith("_as"):
            lost, kept = sorted(call.tensors, key=self._has)
            if not self._has(lost) and lost.shape == kept.shape and lost.ndim > 1:
                self._rejoin(lost, call.name, self._anchors)

    def _rejoin(self, batch: Tensor, place: str, anchors: dict[str, Tensor]) -> None:
        if not batch.is_floating_point():
            return
        value, lines = self._plain(batch), self._bridge.lines
        key = self._depth, place, batch.shape[1:], len(self._anchors)
        if key not in lines:
            fits = [(name, line) for name, anchor in anchors.items() if (line := fit_line(anchor, value))]
            lines[key] = max(fits, key=lambda fit: fit[1].correlation, default=None)
        if fit := lines[key]:
            if self._bridge.past_front and fit[0] == "images":
                self._bridge.seen.clear()
            straight = fit[1](anchors[fit[0]], value)
            self._link(batch, straight if self._bridge.leave_out else straight_through(value, straight))

    def _mark_exit(self, twin: Tensor) -> None:
        """A loop takes the images out one by one, and brings them back as a batch."""
        if twin.ndim:
            self._anchors |= {"exit": twin, "its batch": twin if twin._base is None else twin._base}

    def _joined(self, result: Tensor, slope: Tensor) -> Tensor:
        twin = straight_through(_as_float(result), slope.to(result.device))
        return self._shown(twin) if _is_smooth(result) else self._link(result, twin)

    def _shown(self, twin: Tensor) -> Tensor:
        """What the model gets in place of a result."""
        return self._link(twin.detach(), twin) if twin.requires_grad else twin

    def _link(self, tensor: Tensor, twin: Tensor) -> Tensor:
        self._pairs[id(tensor)] = tensor, twin
        return tensor

    def _has(self, tensor: Tensor) -> bool:
        return id(tensor) in self._pairs

    def _live(self, tensor: Tensor) -> Tensor:
        """The twin, where there is one."""
        return self._pairs[id(tensor)][1] if self._has(tensor) else _usable(tensor)

    def _smooth(self, tensor: Tensor) -> Tensor:
        """The twin, where it has the same type."""
        return self._live(tensor) if _is_smooth(tensor) else _usable(tensor)

    def _plain(self, tensor: Tensor) -> Tensor:
        return self._smooth(tensor).detach() if _is_smooth(tensor) else tensor

    def _note(self, kind: Kind | None, call: Call) -> None:
        if kind is not None:
            self._bridge.seen.setdefault(kind, call.name)


def _is_smooth(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _as_float(tensor: Tensor) -> Tensor:
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if _is_smooth(tensor) else tensor.float()


def _usable(tensor: Tensor) -> Tensor:
    """Autograd cannot keep a tensor that was made in inference mode."""
    return tensor.clone() if tensor.is_inference() else tensor


class _InPython(TorchFunctionMode):
    def __init__(self, twins: _Twins) -> None:
        super().__init__()
        self._twins = twins

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._twins.handle(Call(func, args, kwargs))


class _InTorchScript(TorchDispatchMode):
    def __init__(self, twins: _Twins) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._twins = twins

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        # Autograd keeps copies, because it counts each write in place twice at this level.
        copies = torch.autograd.graph.saved_tensors_hooks(_copy, lambda saved: saved)
        with enable_reentrant_dispatch(), no_dispatch(), copies:
            result = self._twins.handle(call := Call(func, args, kwargs))
        return result if call.in_place else tree_map_only(Tensor, self._twins.without_history, result)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()
