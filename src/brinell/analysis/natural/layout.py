"""The keys of summary.json about bad photos."""

from typing import Literal

from brinell.analysis.layout import Accuracy, Interval, Record, Share

Direction = Literal["down", "up"]


class SweepPoint(Accuracy):
    strength: float
    text: str
    """The strength in words."""


class KneeRange(Record):
    """Where the knee lies when the images are drawn again with replacement. Null is beyond the tested range."""

    earliest: float | None
    latest: float | None
    """With `earliest`, it holds 95% of the resamples."""
    found: float
    """The share of resamples that have a knee."""


class FloorCrossing(Record):
    strength: float
    """The first tested strength at which accuracy is below the floor; 0 if it is so when clean."""
    last_above: float | None
    certain: bool
    """Whether the whole interval is below the floor there."""


class Sweep(Record):
    title: str
    unit: str
    curve: list[SweepPoint]
    knee: float | None
    """The last strength before accuracy falls sharply; null for none in range."""
    knees: dict[Direction, float | None]
    """The knee in each direction that the sweep runs. `knee` is the one nearest to 0."""
    knee_ranges: dict[Direction, KneeRange]
    below_floor: dict[Direction, FloorCrossing | None]
    """Empty without a floor; null in a direction where accuracy stays above it."""


class AbsurdPrediction(Record):
    position: int
    image: str
    label: str
    prediction: str
    confidence: float
    kind: str
    strength: float
    change: float
    """The root mean square change of a pixel, in [0, 1]."""


class Absurd(Record):
    """Right when clean, and confidently wrong at a sweep's mildest strength, which hardly changed the image."""

    confidence: float
    largest_change: float
    images: Share
    """Of those that were right when clean."""
    examples: list[AbsurdPrediction]
    """The most confident first: up to 50, one for each image."""


class KindError(Record):
    title: str
    errors: list[float]
    """At severities 1 to 5."""
    mean: float
    in_mean: bool
    """False for the four extra kinds, which the benchmark leaves out of its mean."""
    against_alexnet: float | None


class Severities(Record):
    standard: str
    kinds: dict[str, KindError]
    mean_error: float
    """Over the 15 kinds and five severities."""
    interval: Interval
    against_alexnet: float | None
    """ImageNet-C's mCE, where 1 is AlexNet; null unless the model takes 224x224 images and has 1,000 classes."""


class NaturalFigures(Record):
    natural: dict[str, Sweep]
    absurd: Absurd | None
    """Null where bad photos were not tested or no image was right when clean."""
    corruption_error: Severities | None
    """Only with --severities."""
