"""Figures in words, shared by the page and the terminal."""

from collections.abc import Sequence

from brinell.analysis.layout import Interval, Share
from brinell.store.records import ModelRecord


def percent(share: float | None) -> str:
    """Only exactly none and exactly all read as 0% and 100%."""
    if share is None:
        return "undefined"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def span(interval: Interval | None) -> str:
    return f"{interval[0] * 100:.1f} to {interval[1] * 100:.1f}" if interval else ""


def counted(share: Share) -> str:
    return f"{share.count:,} of {share.total:,} ({percent(share.rate)})"


def class_title(name: str) -> str:
    return f"class {name}" if name.isdigit() else name


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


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
