"""What the templates need for the verdict, the overview and the costs."""

from typing import Any

from brinell.analysis.risk.layout import ClassFigures
from brinell.analysis.summary import Summary
from brinell.report.cards import cards
from brinell.report.risk import charts, wording
from brinell.report.risk.findings import findings, next_steps
from brinell.report.risk.overview import overview
from brinell.report.risk.verdict import LEVELS, place, verdict_sentences
from brinell.store.risk_records import SEVERE

_CLASSES_IN_TABLE, _CLASSES_IN_CHART = 20, 8
_FEWEST_CHARTED_IMAGES = 3


def risk_section(summary: Summary) -> dict[str, Any]:
    classes = sorted(summary.per_class, key=_weakness, reverse=True)
    groups = overview(summary)
    lines = [line for group in groups for line in group.lines]
    return {
        "level": LEVELS[summary.verdict.level],
        "sentences": verdict_sentences(summary),
        "cards": cards(summary),
        "overview": groups,
        "findings": findings(summary),
        "next_steps": next_steps(summary),
        "classes": classes[:_CLASSES_IN_TABLE],
        "charted_classes": [found for found in classes if found.total >= _FEWEST_CHARTED_IMAGES][:_CLASSES_IN_CHART],
        "confusions": lines if summary.errors.costs or any(wording.telling(line.errors) for line in lines) else [],
        "places": {
            view.name: place(summary, view) for view in summary.verdict.views if not (view.bound or view.sample)
        },
        "severe_from": SEVERE,
        "charts": charts,
        "wording": wording,
    }


def _weakness(found: ClassFigures) -> tuple[float, float, int]:
    return sum(found.severe.values()) / found.total, -sum(found.right.values()) / found.total, found.total
