"""What new costs ask of a stored run that its searches did not look for."""

from brinell.errors import some
from brinell.store.risk_records import SEARCHED, SEVERE, Costs
from brinell.store.run import Run


def unsearched(run: Run, costs: Costs) -> str | None:
    """The severe confusions in words.

    A search stops at the nearest error of those that it aims at. So it settles whether an image can be given a
    severe error only if it aimed at exactly the severe ones: a milder error may have hidden one behind it.
    """
    header, count = run.header, len(run.header.classes)
    if header.attack is None:
        return None
    missed = []
    for label in sorted(set(run.clean.labels.tolist())):
        aims = [_graded(header.costs, label, count, level) for level in SEARCHED] if header.costs else [set()]
        any_error = [set(range(count)) - {label}] if header.attack.criterion == "untargeted" else []
        severe = _graded(costs, label, count, SEVERE)
        if severe not in (*aims, *any_error):
            missed += [(label, answer) for answer in sorted(severe - aims[0] or severe)]
    return (
        some([f"{run.class_name(label)!r} read as {run.class_name(answer)!r}" for label, answer in missed], 3) or None
    )


def _graded(costs: Costs, label: int, count: int, least: int) -> set[int]:
    return {answer for answer, severity in enumerate(costs.row(label, count)) if severity >= least}
