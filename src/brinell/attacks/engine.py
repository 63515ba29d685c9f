"""The default attack: scout, race, find out whether the gradients can be believed, and adapt if not."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field

from torch import Tensor

from brinell.attacks import random_stage
from brinell.attacks.descent import FIRST_RUN_STEPS
from brinell.attacks.finish import finish
from brinell.attacks.probes import Probe
from brinell.attacks.race import Race
from brinell.attacks.refine import tighten
from brinell.attacks.scout import scout
from brinell.attacks.strides import SMOOTHED, Stride, usual_stride
from brinell.attacks.windows import RESTART_LENGTHS
from brinell.core.model import Forward
from brinell.core.norms import Norm
from brinell.core.search import Search
from brinell.findings import Finding
from brinell.progress import OnShare

VERSION = 4
"""Raised whenever the same seed would give other results, so that stored runs are not mixed."""

# (queries, the share of the gradients' effect that random search must stay above)
_SUSPICIOUS = ((10, 0.16), (30, 0.4))
_OUTDONE = ((30, 0.5), (100, 0.8), (300, 1.03))
# Failures from far outside the usual windows mean that descents stall.
_SURPRISING_WIDENING = 2.5
_CLEARLY_BETTER, _CLEARLY_BETTER_IF_RANDOM = 1.15, 2
_WIDER = 2.5

_SMOOTHING = "gradients smoothed over flat regions and random jumps"


def describe(norm: Norm, quick: bool) -> str:
    stride = usual_stride(norm)
    steps = stride.restart_steps or " to ".join(map(str, RESTART_LENGTHS))
    restarts = f"for near misses up to {len(stride.attempts) - 1} restarts of {steps} steps"
    return (
        f"Brinell's engine: projected descent on the margin to each rival class in reach, with up to {FIRST_RUN_STEPS} "
        "steps from the clean image (the first to the edge of the ball, then falling as 1/sqrt(step)); "
        f"{'no restarts' if quick else restarts}; smoothed gradients and Square where gradients mislead."
    )


@dataclass
class Engine:
    search: Search
    on_progress: OnShare = lambda _: None
    quick: bool = False
    """No restarts, and only a short random search."""
    wider: bool = False
    """An audit has shown that the usual search missed failures here."""
    distances: bool = False
    """Also search between the radii for each image's closest failure."""
    findings: list[Finding] = field(default_factory=list)
    random_searched: int = 0
    """Images that were given to Square because their gradients were missing, zero or misleading."""

    def run(self) -> "Engine":
        search = self.search
        if search.model.stand_in is None:
            self._search_at_random(search.standing())
            return self
        scout(search)
        race = self._race(usual_stride(search.norm))
        race.run(restarts=False)
        race.spot_check()
        probe = Probe.after(race)
        if self._in_doubt(probe):
            self._adapt(probe)
        else:
            self._run_out(race)
        if search.model.bare is not None:
            with search.model.using(search.model.bare, faithful=False):
                self._race(usual_stride(search.norm)).run(restarts=False)
        return self

    def _race(self, stride: Stride) -> Race:
        return Race(self.search, stride, self.on_progress, _WIDER if self.wider else 1)

    def _run_out(self, race: Race) -> None:
        race.run(restarts=not self.quick)
        if self.distances and self.search.model.draws == 1:
            tighten(self.search)
            race.run(restarts=not self.quick)

    def _in_doubt(self, probe: Probe) -> bool:
        if not len(probe.rows):
            return False
        if len(_blind(probe.race)):
            found = "On some images every gradient was exactly zero."
            self.findings.append(Finding(kind="zero", found=found, done=f"They were attacked with {_SMOOTHING}."))
            return True
        surprised = probe.race.pairs.windows.surprise > _SURPRISING_WIDENING
        return self.wider or surprised or probe.random_search(_SUSPICIOUS, 0.5) or probe.unbounded_attack_fails()

    def _adapt(self, first: Probe) -> None:
        """Race again on the best other gradients, and let Square finish what they leave."""
        model, outdone = self.search.model, first.mostly_fallen()
        probe = Probe.run_on(first.race)
        gain, means, stand_in, stride = max(self._trials(probe), key=lambda trial: trial[0])
        if gain > (_CLEARLY_BETTER if model.draws == 1 else _CLEARLY_BETTER_IF_RANDOM):
            self.findings.append(_misleading(probe.gradients_are_noisy(), means))
        else:
            self._run_out(probe.race)
            stand_in, stride = None, SMOOTHED
            if outdone:
                found = "A short random search broke images on which gradients had failed."
                self.findings.append(Finding(kind="random-search", found=found, done=_repeated(_SMOOTHING)))
        with self._using(stand_in):
            race = self._race(stride)
            self._run_out(race)
            if not self.quick and model.draws == 1:
                finish(self.search, race.pairs)
            self._check_adapted(Probe.run_on(race))
            race.run(restarts=not self.quick)

    def _using(self, stand_in: Forward | None) -> AbstractContextManager[None]:
        return self.search.model.using(stand_in) if stand_in else nullcontext()

    def _trials(self, probe: Probe) -> Iterator[tuple[float, str, Forward | None, Stride]]:
        yield probe.descents(SMOOTHED), _SMOOTHING, None, SMOOTHED
        for means, stand_in in self.search.model.detours.items():
            # A detour is a guess at the model's structure, and may not fit.
            gain = 0.0
            with suppress(Exception), self._using(stand_in):
                gain = probe.descents(probe.race.stride)
            yield gain, means, stand_in, probe.race.stride

    def _check_adapted(self, probe: Probe) -> None:
        if not len(probe.rows):
            return
        stuck = probe.unbounded_attack_fails()
        if stuck:
            found = "Even with no limit on the change, gradients did not lead to a wrong answer."
            done = "All survivors were also attacked by random search (Square), which is weaker."
            self.findings.append(Finding(kind="unbounded", found=found, done=done, doubt=True))
        outdone = not stuck and probe.random_search(_OUTDONE, 0.75)
        if outdone:
            found = "Random search did as well as the best gradients that could be had."
            done = "All survivors were also attacked by random search (Square)."
            self.findings.insert(0, Finding(kind="random-search", found=found, done=done, doubt=self.quick))
        self._search_at_random(self.search.standing() if stuck or outdone else _blind(probe.race))

    def _search_at_random(self, rows: Tensor) -> None:
        self.random_searched += len(rows)
        stages = random_stage.STAGES[: 2 if self.quick else None]
        random_stage.search_at_random(self.search, rows, self.on_progress, stages)


def _blind(race: Race) -> Tensor:
    rows = race.search.standing()
    return rows[race.blind[rows]]


def _repeated(means: str) -> str:
    return f"The attack was repeated with {means}."


def _misleading(noisy: bool, means: str) -> Finding:
    done = _repeated(means)
    if noisy:
        found = "Gradients are noisy: a tiny change of the image turns them, so that plain descents lose their way."
        return Finding(kind="noisy", found=found, done=done)
    found = "Gradients mislead: plain descents stall on flat regions, well short of what other steps reach."
    return Finding(kind="flat", found=found, done=done)
