"""Unknown inputs in plain words, for the page and the terminal."""

from scipy import special

from brinell.analysis.layout import Share
from brinell.analysis.summary import Summary
from brinell.analysis.unknown.layout import Rejection, Unknown, UnknownLabels
from brinell.report.wording import class_title, counted
from brinell.store.unknown_records import SOFTMAX

_TITLES = {"knn": "kNN", "rmds": "relative Mahalanobis", "vim": "ViM", "scale": "SCALE"}
_LEAST_DOUBT_IN_WORDS = 1e-4
_MOST = 0.5


def title(detector: str) -> str:
    return _TITLES.get(detector, detector)


def rule_text(detector: str, threshold: float) -> str:
    """Completes "reject an input when"."""
    if detector == SOFTMAX and special.expit(-abs(threshold)) > _LEAST_DOUBT_IN_WORDS:
        return f"its top probability is below {special.expit(-threshold):.6g}"
    return f"its {title(detector)} score is above {threshold:.6g}"


def sentences(summary: Summary) -> list[str]:
    """The worst set, the rule against it, then the other sets. Overlap with training is a caution."""
    worst_first = sorted(summary.ood.items(), key=lambda entry: -entry[1].confident.rate)
    found = [forced_text(name, unknown) for name, unknown in worst_first]
    found += [labels_text(name, given) for name, given in summary.ood_labels.items()]
    if detection := summary.ood_detection:
        found.insert(1, rejection_text(detection.rejection) if detection.rejection else str(detection.no_rejection))
    return found


def forced_text(name: str, unknown: Unknown) -> str:
    text = (
        f"{counted(unknown.confident)} unknown inputs from {name} were given a class with at least "
        f"{unknown.threshold * 100:g}% confidence"
    )
    if not unknown.confident.count:
        return f"{text}."
    favourite = max(unknown.classes, key=lambda forced: forced.confident)
    return f"{text}, most often {class_title(favourite.name)} ({favourite.confident:,})."


def labels_text(name: str, given: UnknownLabels) -> str:
    if not given.classes:
        return f"No unknown input from {name} was given a class."
    top, total = given.classes[0], given.data.images
    return f"Unknown inputs from {name} were most often given {class_title(top.name)} ({top.count:,} of {total:,})."


def rejection_text(rejection: Rejection) -> str:
    rule, (name, caught) = rejection.rules[rejection.detector], _hardest(rejection)
    return (
        f"Rejecting an input when {rule_text(rejection.detector, rule.threshold)} caught {counted(caught)} unknown "
        f"inputs from {name}{', the hardest set,' if len(rule.caught) > 1 else ''} and turned away "
        f"{counted(rule.good_rejected)} good ones."
    )


def next_steps(summary: Summary) -> list[str]:
    steps, detection = [], summary.ood_detection
    if (overlap := summary.train_overlap) and overlap.seen.count:
        steps.append(f"Take the test images that also occur in training ({overlap.seen.count:,}) out of the test set.")
    if detection is None:
        return steps
    if summary.ood_labels:
        return [*steps, "Test again with scores, to learn whether unknown inputs can be turned away."]
    if any(unknown.generated for unknown in summary.ood.values()):
        return [*steps, "Collect real inputs that belong to no class, and pass them with --ood."]
    if detection.rejection is None:
        return [*steps, "Test more images, or raise --reject, to get a threshold for rejecting unknown inputs."]
    detector, (name, caught) = detection.rejection.detector, _hardest(detection.rejection)
    rule = detection.rejection.rules[detector]
    if max(share.interval[0] for share in rule.caught.values()) > rule.good_rejected.rate:
        steps.append(f"In production, hand an input to a person when {rule_text(detector, rule.threshold)}.")
    if caught.rate < _MOST:
        more = (
            "" if overlap or detection.features_hidden else ", or pass --train to try the detectors that use features"
        )
        steps.append(f'Most of {name} gets past the best detector: train on such images as an "other" class{more}.')
    return steps


def _hardest(rejection: Rejection) -> tuple[str, Share]:
    return min(rejection.rules[rejection.detector].caught.items(), key=lambda entry: entry[1].rate)
