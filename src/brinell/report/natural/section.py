"""What natural.html is rendered with."""

from dataclasses import dataclass
from typing import Any

from brinell.analysis.natural.layout import AbsurdPrediction, Sweep
from brinell.analysis.summary import Summary
from brinell.report.natural import charts, wording
from brinell.report.wording import class_title
from brinell.store.natural_records import CLEAN_PICTURE, FLIP_PICTURE, is_small, sample_name
from brinell.store.records import EXAMPLES
from brinell.store.run import Run

_MOST_LISTED, _MOST_OPEN = 12, 3


@dataclass(frozen=True)
class Sample:
    picture: bytes
    strength: str
    answer: str
    right: bool


@dataclass(frozen=True)
class Case:
    flip: AbsurdPrediction
    cause: str
    before: bytes | None
    after: bytes | None


def natural_section(run: Run, summary: Summary) -> dict[str, Any]:
    examples = summary.absurd.examples[:_MOST_LISTED] if summary.absurd else []
    cases = [_case(run, summary.natural[flip.kind], flip) for flip in examples]
    return {
        "charts": charts,
        "wording": wording,
        "strips": {kind: _strip(run, kind, sweep) for kind, sweep in summary.natural.items()},
        "units": {kind: _axis_unit(sweep) for kind, sweep in summary.natural.items()},
        "most_open": _MOST_OPEN,
        "cases": cases,
        "pictured": [case for case in cases if case.after][:EXAMPLES],
        "small": is_small(max(run.header.model.input[1:])),
    }


def _axis_unit(sweep: Sweep) -> str:
    """JPEG is shown by the quality that people know, and not by its strength."""
    return "quality" if sweep.curve[-1].text.startswith("quality") else sweep.unit


def _strip(run: Run, kind: str, sweep: Sweep) -> list[Sample]:
    columns, samples = (0, *run.header.natural[kind].strengths), []
    for point in sweep.curve:
        column = columns.index(point.strength)
        for position, picture in run.blobs.get(sample_name(kind, column), {}).items():
            answer = run.natural[kind][position, column - 1] if column else run.clean.predictions[position]
            name, right = class_title(run.class_name(answer)), answer == run.clean.labels[position]
            samples.append(Sample(picture, point.text if column else "clean", name, right))
    return samples


def _case(run: Run, sweep: Sweep, flip: AbsurdPrediction) -> Case:
    pictures = (run.blobs.get(name, {}).get(flip.position) for name in (CLEAN_PICTURE, FLIP_PICTURE))
    cause = f"{sweep.title}, {wording.point_at(sweep, flip.strength).text}"
    return Case(flip, cause, *pictures)
