"""Run Brinell or AutoAttack on a subject."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pyautoattack import AutoAttack

import brinell
from benchmarks.subjects import Counted, Subject


@dataclass(frozen=True)
class Outcome:
    survivors: dict[float, set[int]]
    """By eps."""
    passes: int
    seconds: float | None = None
    flags: tuple[str, ...] = ()
    """The kinds of masking that Brinell found."""


def run_brinell(subject: Subject, grid: Sequence[float], seed: int) -> Outcome:
    model, attack = Counted(subject.forward), brinell.attack
    started = time.perf_counter()
    result = attack(model, subject.images, subject.labels, eps=grid, norm=subject.norm, seed=seed)
    seconds = time.perf_counter() - started
    if result.passes != model.passes:
        raise SystemExit(f"Brinell reports {result.passes} passes, but the model saw {model.passes}.")
    survivors = {eps: subject.survivors(result.adversarial, eps) for eps in grid}
    return Outcome(survivors, model.passes, seconds, tuple(finding.kind for finding in result.findings))


def run_peer(subject: Subject, eps: float, version: str) -> Outcome:
    """`version` is "standard", or "apgd" for its first two attacks: APGD-CE and targeted APGD."""
    model = Counted(subject.forward)
    peer = AutoAttack(
        model, eps=eps, norm=subject.norm.capitalize(), seed=0, version="standard", device=subject.images.device
    )
    if version == "apgd":
        peer.attacks_to_run = ["apgd-ce", "apgd-t"]
    started = time.perf_counter()
    adversarial, _ = peer.run_standard_evaluation(subject.images, subject.labels, batch_size=250)
    seconds = time.perf_counter() - started
    return Outcome({eps: subject.survivors(adversarial, eps)}, model.passes, seconds)


class Recorded:
    """The peer's results from JSON files. What they lack is run, and added to the last file."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    def rows(self, files: Sequence[Path] | None = None) -> list[dict]:
        return [row for file in files or self._files if file.exists() for row in json.loads(file.read_text())]

    def outcome(self, subject: Subject, eps: float, version: str, first: int = 0) -> Outcome:
        key = {
            "model": subject.name,
            "n": len(subject.images),
            "norm": subject.norm,
            "version": version,
            "first": first,
        }
        for row in self.rows():
            if key.items() <= ({"version": "standard", "first": 0} | row).items() and abs(row["eps"] - eps) < 1e-9:
                return Outcome({eps: set(row["survivors"])}, row.get("passes") or row["forward"] + row["backward"])
        outcome = run_peer(subject, eps, version)
        if self._files:
            row = key | {"eps": eps, "survivors": sorted(outcome.survivors[eps]), "passes": outcome.passes}
            self._files[-1].write_text(json.dumps([*self.rows(self._files[-1:]), row]))
        return outcome
