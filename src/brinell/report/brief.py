"""A run in a screenful: its main figures, and the context without which they mean nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from brinell.analysis.layout import Interval
from brinell.analysis.risk.layout import Errors
from brinell.analysis.summary import Summary
from brinell.eps import format_eps
from brinell.report.attack_wording import AttackWords
from brinell.report.natural.wording import knee_text, weakest_first, worst_point
from brinell.report.risk.wording import sweep_errors
from brinell.report.wording import percent, span, upper_first
from brinell.store.data_record import DataRecord


class Fact(NamedTuple):
    title: str
    text: str
    sha256: str = ""

    def __str__(self) -> str:
        return f"{self.title}: {self.text}" + (f" (SHA-256 {self.sha256[:12]})" if self.sha256 else "")


def figure_rows(summary: Summary, most_sweeps: int | None = None) -> Iterator[tuple[str, ...]]:
    """The first row holds the headings. With costs, the last column counts the images with a severe error."""

    def row(title: str, accuracy: str, interval: Interval, detail: str, errors: Errors) -> tuple[str, ...]:
        return title, accuracy, span(interval), detail, *([f"{errors.severe.count:,}"] if errors.severe else [])

    clean, errors = summary.clean, summary.errors
    yield "Test", "Accuracy", "95% interval", "", *(["Severe"] if errors.costs else [])
    yield row("Clean", percent(clean.accuracy), clean.interval, f"{clean.correct:,} of {clean.total:,}", errors.clean)
    if attack := summary.adversarial:
        norm = "" if attack.attack.norm == "linf" else f"{AttackWords(summary, attack).norm} "
        name = upper_first(norm + ("probe" if attack.attack.only_single_step else "attack"))
        for point, found in zip(attack.curve, errors.attack, strict=True):
            accuracy, success = f"at most {percent(point.accuracy)}", f"attack success {percent(point.asr)}"
            yield row(f"{name} at {format_eps(point.eps)}", accuracy, point.interval, success, found)
    for kind, sweep in [*weakest_first(summary).items()][:most_sweeps]:
        worst = worst_point(sweep)
        accuracy, knee = f"down to {percent(worst.accuracy)}", f"knee: {knee_text(sweep)}"
        yield row(sweep.title, accuracy, worst.interval, knee, sweep_errors(summary, kind, worst.strength))


def data_fact(title: str, data: DataRecord) -> Fact:
    labels = f"; labels {data.labels}" if data.labels else ""
    return Fact(title, f"{data.source}, {data.images:,} of {data.available:,} images{labels}", data.sha256)


def context(summary: Summary) -> Iterator[Fact]:
    """What to quote with any figure."""
    model = summary.model
    yield Fact("Model", f"{model.name}, which returns {model.output_kind}", model.sha256)
    yield data_fact("Data", summary.data)
    if attack := summary.adversarial:
        words, record = AttackWords(summary, attack), attack.attack
        radii = ", ".join(map(format_eps, record.eps))
        engine = f"engine version {record.version}, {record.effort} effort"
        yield Fact("Threat", f"{upper_first(words.threat)}, on pixels from 0 to 1; eps {radii}")
        yield Fact("Attack", f"{', '.join(record.names)} ({engine}). {record.settings}")
        yield Fact("Success criterion", words.success)
    yield Fact("Seed", str(summary.seed))
