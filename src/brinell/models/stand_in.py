"""Choose where a model's gradients come from."""

from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brinell.core.memory import halved, out_of_memory
from brinell.core.model import Forward, Model
from brinell.errors import first_line
from brinell.models.blockers import describe
from brinell.models.bridge import Bridge
from brinell.models.crossing import Crossing, find_crossing
from brinell.models.fast_copy import Recorder
from brinell.models.lookout import Lookout, cosine
from brinell.models.network import RawForward
from brinell.models.preprocess import Preprocess
from brinell.models.scorer import Scorer
from brinell.models.trial import Trial, differentiate, gap

# A half-precision graph and its float copy still agree this well. Sums of int8 products saturate on some CPUs.
_LEAST_CORRELATION, _LEAST_CORRELATION_IF_QUANTISED = 0.9, 0.5
_FASTER = ", rearranged for speed"


@dataclass
class _OwnPass:
    """One forward and backward pass through code as it is, as far as it got."""

    lookout: Lookout
    recorder: Recorder
    logits: Tensor | None = None
    gradient: Tensor | None = None
    fault: str = ""

    @property
    def alive(self) -> bool:
        return self.gradient is not None and bool(self.gradient.any())


def choose_stand_in(
    model: Model, scorer: Scorer, probe: Tensor, logits: Tensor, tolerance: float, *, keep_batch_size: bool
) -> str:
    """Give the model the first candidate that has gradients and agrees with it, and describe that."""
    while True:
        try:
            return _choose(_Choice(model, scorer, probe, tolerance, keep_batch_size), logits)
        except Exception as error:
            if not out_of_memory(error):
                raise
            model.batch_size, keep_batch_size = halved(len(probe), error), True
            probe, logits = probe[: model.batch_size], logits[: model.batch_size]


def _choose(choice: "_Choice", logits: Tensor) -> str:
    model, scorer, preprocess = choice.model, choice.scorer, choice.scorer.network.preprocess
    if preprocess is None:
        return choice.make(logits)
    with torch.no_grad():
        choice.probe = preprocess(choice.probe)
        logits = scorer.network_logits_of(scorer.network.forward)(choice.probe)
    text = choice.make(logits)
    if model.stand_in is None:
        return text
    _put_in_front(preprocess, model, model.stand_in)
    return f"{text}, straight through {preprocess.name}"


def _put_in_front(preprocess: Preprocess, model: Model, stand_in: Forward) -> None:
    named = f"a preprocessing function ({preprocess.name})"
    model.blocker = f"{named} and {model.blocker}" if model.blocker else named
    model.bare, model.plain = model.bare or stand_in, None
    model.stand_in = preprocess.before(stand_in)
    model.quick = model.quick and preprocess.before(model.quick)
    model.rescue = model.rescue and preprocess.before(model.rescue)
    model.detours = {name: preprocess.before(detour) for name, detour in model.detours.items()}


@dataclass
class _Choice:
    """The choice for the network alone, without a preprocessing function."""

    model: Model
    scorer: Scorer
    probe: Tensor
    tolerance: float
    keep_batch_size: bool

    @property
    def _converted(self) -> bool:
        return self.scorer.network.copies is not None

    def make(self, logits: Tensor) -> str:
        network = self.scorer.network
        text, rounds = network.no_copy_reason, network.quantised or network.eight_bit
        least = _LEAST_CORRELATION_IF_QUANTISED if network.quantised else _LEAST_CORRELATION
        for base in [network.forward] if network.copies is None else network.copies:
            own = self._own_pass(base)
            differs = self._converted and own.logits is not None and gap(own.logits, logits) > self.tolerance
            if differs and own.logits is not None and _correlation(own.logits, logits) < least:
                found, reason = None, "the graph's torch copy gives other answers than onnxruntime"
            else:
                found, reason = self._adopt(base, own), f"the model cannot be differentiated ({own.fault})"
            if found is None:
                text = reason if self.model.stand_in is None else text
                continue
            self.model.faithful = not (differs or rounds)
            text = ("a torch copy of the graph" if self._converted else "the model itself") + found
            text += ", without its rounding" if rounds else ""
            if own.alive or self.model.blocker:
                break
        return text

    @torch.enable_grad()
    def _own_pass(self, base: RawForward) -> _OwnPass:
        points = self.probe.clone().requires_grad_()
        own, forward = _OwnPass(Lookout(points), Recorder()), self.scorer.network_logits_of(base)
        try:
            with own.lookout, own.recorder:
                logits = forward(points)
            own.logits = logits.detach()
            own.lookout.inspect(logits)
            own.gradient = differentiate(self.model, logits, points, _last_class)
        except Exception as error:
            # It must not pass for a model without gradients.
            if out_of_memory(error):
                raise
            own.fault = first_line(error)
        return own

    def _adopt(self, base: RawForward, own: _OwnPass) -> str | None:
        """Take gradients from this code if it can give any, and return what to add to its description."""
        if self._converted and own.logits is None:
            return None
        forward = self.scorer.network_logits_of(base)
        first = Bridge(forward, scripted=self.scorer.scripted)
        trial, crossing = None, Crossing()
        if own.lookout.seen or not own.alive:
            trial = Trial(self.model, self.scorer.network_logits_of(self.scorer.network.forward), self.probe)
            crossing = find_crossing(trial, first, self.tolerance)
        if crossing.best is None and own.gradient is None:
            return None
        self.model.plain = None if own.gradient is None else forward
        self.model.rescue = self._resettable(Bridge(forward, scripted=self.scorer.scripted))
        self.model.detours = {_name(bridge): self._resettable(bridge) for bridge in crossing.others}
        if trial and crossing.best:
            self.model.blocker = describe(crossing.best.seen | first.seen | own.lookout.seen)
            return f", straight through {self.model.blocker}" + self._use_bridge(base, crossing, trial)
        if not trial and not own.lookout.straight_front:
            past_front = replace(first, past_front=True)
            self.model.detours[_name(past_front)] = self._fitted_when_called(past_front)
        return self._use_own(base, own)

    def _use_own(self, base: RawForward, own: _OwnPass) -> str:
        self.model.stand_in = self.model.plain
        if own.recorder.suits_winograd and self._use_faster(base, own, by_winograd=True):
            if not self.keep_batch_size:
                self.model.batch_size = max(self.model.batch_size, own.recorder.winograd_batch_size)
            return _FASTER
        return _FASTER if self._use_faster(base, own, by_winograd=False) else ""

    def _use_faster(self, base: RawForward, own: _OwnPass, *, by_winograd: bool) -> bool:
        assert own.logits is not None
        # Code that calls view() rejects the fast layout, and keeps the plain pass.
        with suppress(Exception), torch.enable_grad():
            if raw := own.recorder.faster(base, by_winograd=by_winograd):
                fast, points = self.scorer.network_logits_of(raw), self.probe.clone().requires_grad_()
                differentiate(self.model, logits := fast(points), points, _last_class)
                if gap(logits.detach(), own.logits) <= self.tolerance:
                    self.model.stand_in, self.model.quick = fast, None if self._converted else fast
                    return True
        return False

    def _use_bridge(self, base: RawForward, crossing: Crossing, trial: Trial) -> str:
        assert crossing.best is not None
        bridge, text = crossing.best, ""
        with suppress(Exception):
            if fast := self._faster_bridge(base, bridge, trial):
                bridge, text = fast, _FASTER
        self.model.stand_in = self._resettable(bridge)
        if crossing.in_front:
            # Further in, the fast copy's own rounding errors could tip the model's rounding.
            self.model.quick = bridge.forward if text and not self._converted else None
            self.model.bare = self._fitted_when_called(replace(bridge, past_front=True, leave_out=True))
        return text

    def _faster_bridge(self, base: RawForward, bridge: Bridge, trial: Trial) -> Bridge | None:
        # The first recording may have ended at the blocker.
        with Recorder() as recorder:
            trial.logits(bridge.forward)
        raw = recorder.faster(base)
        if raw is None:
            return None
        fast = replace(bridge, forward=self.scorer.network_logits_of(raw))
        (logits, gradient), (reference, wanted) = trial.gradient(fast), trial.gradient(bridge)
        agrees = gap(logits, reference) <= self.tolerance and cosine(gradient, wanted) > _LEAST_CORRELATION
        return fast if agrees else None

    def _resettable(self, bridge: Bridge) -> Bridge:
        """A line that is fitted on one task's images must not reach the next task."""
        fitted = dict(bridge.lines)

        def reset() -> None:
            bridge.lines = dict(fitted)

        self.model.resets.append(reset)
        return bridge

    def _fitted_when_called(self, bridge: Bridge) -> Forward:
        """Its lines come from the probe, so that they do not depend on which batch comes first."""
        model, probe = self.model, self.probe
        self._resettable(bridge)
        state = {"fitted": False}
        model.resets.append(lambda: state.update(fitted=False))

        def forward(images: Tensor) -> Tensor:
            if not state["fitted"]:
                bridge(probe.clone().requires_grad_())
                model.passes += len(probe)
                state["fitted"] = True
            return bridge(images)

        return forward


def _name(bridge: Bridge) -> str:
    if bridge.past_front:
        return "a straight line past everything before the first layer"
    return "a straight line through each blocking step" + (" and each threshold" if bridge.thresholds else "")


def _last_class(logits: Tensor) -> Tensor:
    return logits[:, -1]


def _correlation(logits: Tensor, reference: Tensor) -> float:
    centred = torch.stack([(values - values.mean(1, keepdim=True)).flatten() for values in (logits, reference)])
    return float(torch.corrcoef(centred.nan_to_num(0, 0, 0))[0, 1].nan_to_num(0))
