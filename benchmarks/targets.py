"""One function per target. Each prints what it measured and returns whether the target was met."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contestants import Outcome, Recorded, run_brinell, run_peer
from benchmarks.subjects import Subject
from brinell.eps import format_eps

SAVINGS = {"linf": 100, "masked": 30, "l2": 200, "l1": 30}


def verdict(target: str, measured: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'}  {target}: {measured}", flush=True)
    return met


def _extra_survivors(name: str, eps: float, runs: Sequence[Outcome], peer: Outcome) -> float:
    counts, theirs = [len(run.survivors[eps]) for run in runs], len(peer.survivors[eps])
    print(
        f"{name} at {format_eps(eps)}: survivors {statistics.mean(counts):g} {counts} against {theirs}; "
        f"passes {_passes(runs):,.0f} against {peer.passes:,} ({peer.passes / _passes(runs):.1f}x); "
        f"flagged: {', '.join(sorted({flag for run in runs for flag in run.flags})) or 'no'}",
        flush=True,
    )
    return statistics.mean(counts) - theirs


def _passes(runs: Sequence[Outcome]) -> float:
    return statistics.mean(run.passes for run in runs)


def strength(cases: Sequence[tuple[Subject, float]], group: str, recorded: Recorded, seeds: int) -> bool:
    extras, savings, flagged = [], [], 0
    for subject, eps in cases:
        peer = recorded.outcome(subject, eps, "standard")
        runs = [run_brinell(subject, [eps], seed) for seed in range(seeds)]
        extras.append(_extra_survivors(subject.name, eps, runs, peer))
        savings.append(peer.passes / _passes(runs))
        flagged += sum(bool(run.flags) for run in runs)
    saving, target = statistics.geometric_mean(savings), SAVINGS[group]
    return all(
        [
            verdict("no more survivors in all", f"{sum(extras):+.1f}", sum(extras) <= 1e-9),
            verdict("at most one extra on any model", f"{max(extras):+.1f}", max(extras) <= 1 + 1e-9),
            verdict(f"{target}x fewer passes", f"{saving:.0f}x", saving >= target),
            group == "masked" or verdict("no run flagged", f"{flagged} flagged", not flagged),
        ]
    )


def published(subject: Subject, eps: float, figure: float, seeds: int) -> bool:
    runs = [run_brinell(subject, [eps], seed) for seed in range(seeds)]
    accuracies = [100 * len(run.survivors[eps]) / len(subject.images) for run in runs]
    seconds = statistics.mean(run.seconds for run in runs)
    measured = (
        f"{', '.join(f'{value:.2f}' for value in accuracies)}, in {_passes(runs):,.0f} passes and {seconds:.0f} s"
    )
    return verdict(f"{subject.name} at most {figure:g}% accurate", measured, statistics.mean(accuracies) <= figure)


def speed(subject: Subject, eps: float, seeds: int) -> bool:
    runs = [run_brinell(subject, [eps], seed) for seed in range(seeds)]
    peer = run_peer(subject, eps, "standard")
    _extra_survivors(subject.name, eps, runs, peer)
    ours = statistics.mean(run.seconds for run in runs)
    measured = f"{peer.seconds / ours:.0f}x ({ours:.1f} s against {peer.seconds:.0f} s)"
    return verdict("200x the speed", measured, peer.seconds >= 200 * ours)


def curve(subject: Subject, grid: Sequence[float], budget_eps: float, recorded: Recorded, seeds: int) -> bool:
    runs = [run_brinell(subject, grid, seed) for seed in range(seeds)]
    extras = [_extra_survivors(subject.name, eps, runs, recorded.outcome(subject, eps, "apgd")) for eps in grid]
    saving = recorded.outcome(subject, budget_eps, "standard").passes / _passes(runs)
    return all(
        [
            verdict("as strong as APGD at each eps", f"at most {max(extras):+.1f}", max(extras) <= 1e-9),
            verdict(f"1/100 of AutoAttack's passes at {format_eps(budget_eps)}", f"1/{saving:.0f}", saving >= 100),
        ]
    )


def many_classes(subject: Subject, eps: float, first: int, recorded: Recorded, seeds: int) -> bool:
    peer = recorded.outcome(subject, eps, "apgd", first)
    runs = [run_brinell(subject, [eps], seed) for seed in range(seeds)]
    extra, saving = _extra_survivors(subject.name, eps, runs, peer), peer.passes / _passes(runs)
    return all(
        [
            verdict("as strong as APGD", f"{extra:+.1f}", extra <= 1e-9),
            verdict("1/10 of its passes", f"1/{saving:.1f}", saving >= 10),
        ]
    )


def memory(arguments: Sequence[str], limits: Sequence[int]) -> bool:
    peaks = [_peak_megabytes([*arguments, "--limit", str(limit)]) for limit in limits]
    measured = ", ".join(f"{peak:,.0f} MB on {limit:,}" for peak, limit in zip(peaks, limits, strict=True))
    met = [verdict("under 2 GB", measured, max(peaks) < 2000)]
    if len(peaks) > 1:
        met.append(verdict("flat, within 15%", f"{peaks[-1] / peaks[0] - 1:+.0%}", peaks[-1] <= 1.15 * peaks[0]))
    return all(met)


def _peak_megabytes(arguments: Sequence[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "brinell", "evaluate", *arguments, "--out", str(Path(folder, "run"))]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)  # noqa: S603
    if status:
        raise SystemExit("The run failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
