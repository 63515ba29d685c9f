"""Figures in words, shared by the page and the terminal."""

from brinell.analysis.layout import Interval
from brinell.store.records import ModelRecord


def percent(share: float | None) -> str:
    """Only exactly none and exactly all read as 0% and 100%."""
    if share is None:
        return "undefined"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def span(interval: Interval | None) -> str:
    return f"{interval[0] * 100:.1f} to {interval[1] * 100:.1f}" if interval else ""


def input_text(model: ModelRecord) -> str:
    channels, height, width = model.input
    steps = [f"{name} {', '.join(f'{value:g}' for value in values)}" for name, values in _normalisation(model)]
    return "; ".join(
        [
            f"{height}x{width} {'grey' if channels == 1 else 'colour'}",
            model.resizing,
            *filter(None, [model.preprocess]),
            *(steps or ["pixels in [0, 1]"]),
        ]
    )


def _normalisation(model: ModelRecord) -> list[tuple[str, tuple[float, ...]]]:
    return [(name, values) for name, values in (("mean", model.mean), ("std", model.std)) if values]
