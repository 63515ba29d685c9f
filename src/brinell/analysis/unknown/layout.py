"""The keys of summary.json about unknown inputs. A detector's score is larger for an input that seems unknown."""

from pydantic import Field

from brinell.analysis.layout import Accuracy, Interval, Record, Share
from brinell.store.data_record import DataRecord
from brinell.store.unknown_records import FeatureRecord


class Separation(Record):
    """How well one detector tells one unknown set from all the test images."""

    auroc: float
    auroc_interval: Interval
    fpr95_known_positive: float
    """Unknown inputs accepted when 95% of the test images are kept: in-distribution is the positive class."""
    fpr95_unknown_positive: float
    """Test images rejected when 95% of the unknown inputs are caught: OOD is the positive class."""


class GivenClass(Record):
    name: str
    count: int


class ForcedClass(GivenClass):
    confident: int
    """Those of them with a probability of at least the threshold."""


class Mistake(Record):
    position: int
    image: str
    prediction: str
    confidence: float


class Unknown(Record):
    data: DataRecord
    generated: bool
    """Generated sets are easy cases, and stand in where the user gave none."""
    threshold: float
    confident: Share
    """Unknown inputs given a class with a probability of at least the threshold."""
    known_confident: Share
    """The same for the test images."""
    auroc: float
    """The chance that a test image gets a higher top probability than an unknown input."""
    auroc_interval: Interval
    detectors: dict[str, Separation]
    classes: list[ForcedClass]
    """The classes that these inputs were given, the commonest first."""
    most_confident: list[Mistake]


class UnknownLabels(Record):
    """What labels alone show of one unknown set."""

    data: DataRecord
    generated: bool
    classes: list[GivenClass]
    """The commonest first."""


class Rule(Record):
    """Reject an input whose score is above the threshold, or NaN. Measured on images that did not shape it."""

    threshold: float
    good_rejected: Share
    """Of the test images."""
    right_rejected: int
    """Those of them that the model had classified correctly."""
    caught: dict[str, Share]
    """Of each unknown set."""


class Rejection(Record):
    detector: str
    """The recommended one."""
    chosen_on: dict[str, int]
    """Images of each unknown set that chose it. Empty if all were too small: the simplest is then taken."""
    known_chosen_on: int
    calibrated_on: int
    """Test images that set the thresholds."""
    rules: dict[str, Rule]
    """By detector."""


class Detection(Record):
    scores: dict[str, str]
    """How each detector's score is computed."""
    left_out: dict[str, str]
    """Why a detector could not be used."""
    features: FeatureRecord | None
    features_hidden: bool = False
    """Whether the run saw only what a client sees."""
    reject: float
    """The share of good inputs that a rule may turn away, on average."""
    rejection: Rejection | None
    no_rejection: str | None
    """Why there is no recommendation."""


class SeenImage(Record):
    position: int
    image: str
    training_position: int
    training_image: str
    exact: bool
    difference: float
    """What is left between their thumbnails, as a share of their contrast."""


class Overlap(Record):
    train: DataRecord
    seen: Share
    """Test images that also occur in training, exactly or nearly."""
    exact: int
    images: list[SeenImage]
    """The closest first."""
    clean_without: Accuracy | None
    """Clean accuracy on the other test images; null if there are none."""


class UnknownFigures(Record):
    ood: dict[str, Unknown]
    """Empty where only labels were seen, as they show no confidence."""
    ood_labels: dict[str, UnknownLabels] = Field(default_factory=dict)
    """In its place, where only labels were seen."""
    ood_detection: Detection | None
    train_overlap: Overlap | None
    """Only with training images."""
