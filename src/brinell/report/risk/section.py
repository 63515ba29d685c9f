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


def risk_section(summary: Summary) -> dict[str, Any]:
    classes = sorted(summary.per_class, key=_weakness, reverse=True)
    return {
        "level": LEVELS[summary.verdict.level],
        "sentences": verdict_sentences(summary),
        "cards": cards(summary),
        "overview": overview(summary),
        "findings": findings(summary),
        "next_steps": next_steps(summary),
        "classes": classes[:_CLASSES_IN_TABLE],
        "charted_classes": classes[:_CLASSES_IN_CHART],
        "places": {
            view.name: place(summary, view) for view in summary.verdict.views if not (view.bound or view.sample)
        },
        "severe_from": SEVERE,
        "charts": charts,
        "wording": wording,
    }


def _weakness(found: ClassFigures) -> tuple[float, float, int]:
    return sum(found.severe.values()) / found.total, -sum(found.right.values()) / found.total, found.total
