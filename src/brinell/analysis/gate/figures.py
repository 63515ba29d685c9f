"""Decide the gate."""

from collections.abc import Iterator

from brinell.analysis.comparison.changes import compare_pair
from brinell.analysis.comparison.layout import GROUPS, MOST_FLIPS, Change, Pair
from brinell.analysis.gate.layout import Gate, GateCheck, Status
from brinell.analysis.gate.limits import judges, too_weak, undecided
from brinell.analysis.summary import Summary
from brinell.store.records import Header
from brinell.store.version import Version, unpack

_WORST_FIRST: tuple[Status, ...] = ("failed", "inconclusive", "passed")


def gate_figures(version: Version, summary: Summary) -> Gate | None:
    """None where there is neither a limit nor a baseline."""
    header, pair = version.run.header, None
    checks = [judge(summary) for judge in judges(header)]
    if header.baseline:
        pair = compare_pair(unpack(header.baseline), version, most_flips=MOST_FLIPS)
        checks += [_as_thorough(pair, header.baseline.conclusive), *_no_worse(pair, header)]
    if not checks:
        return None
    checks.insert(0, conclusive(summary))
    status = min((check.status for check in checks), key=_WORST_FIRST.index)
    return Gate(status=status, passed=status == "passed", checks=checks, baseline=pair)


def conclusive(summary: Summary) -> GateCheck:
    name = "The run is conclusive"
    if summary.status == "done":
        return GateCheck(name=name, status="passed", message="The run is finished and conclusive.")
    return GateCheck(
        name=name, status="inconclusive", message=" ".join(["The run is inconclusive.", *summary.cautions])
    )


def _as_thorough(pair: Pair, sound_baseline: bool) -> GateCheck:
    name, reasons = "As thorough as the baseline", "; ".join(lack.reason for lack in pair.shortfalls)
    if reasons:
        message = f"The run tested less than the baseline, so it cannot pass: {reasons}."
    elif not sound_baseline:
        message = "The baseline is inconclusive, so nothing can pass against it: evaluate it again."
    else:
        return GateCheck(name=name, status="passed", message="The run tested all that the baseline did, and as hard.")
    return GateCheck(name=name, status="inconclusive", message=message)


def _no_worse(pair: Pair, header: Header) -> Iterator[GateCheck]:
    # Even against a baseline as weak: compression often masks gradients, and a weak attack then finds less.
    doubts = {GROUPS["attack"]: too_weak(header)}
    for topic in dict.fromkeys(map(_topic, pair.changes)):
        name, worse = f"No worse than the baseline: {topic}", [each for each in pair.worse if _topic(each) == topic]
        if not worse:
            message = f"No significant worsening from the baseline: {topic}."
            yield undecided(GateCheck(name=name, status="passed", message=message), doubts.get(topic))
            continue
        first, (low, high) = worse[0], worse[0].interval
        others = f" {len(worse) - 1:,} more of these figures worsened." if worse[1:] else ""
        message = (
            f"{first.figure} went from {first.old:.1%} in the baseline to {first.new:.1%} on {first.images:,} images "
            f"({first.change * 100:+.1f} points, 95% interval {low * 100:+.1f} to {high * 100:+.1f}).{others}"
        )
        yield GateCheck(name=name, status="failed", message=message)


def _topic(change: Change) -> str:
    return "the shifted set" if change.shifted else GROUPS[change.group]
