"""What weakens a run's figures, and what it did not test."""

from brinell.errors import some
from brinell.store.records import Header
from brinell.store.run import Run

_FEW_IMAGES = 100


def random_searched(run: Run) -> int:
    return sum(piece.details.get("random_searched", 0) for piece in run.pieces)


def cautions(run: Run) -> list[str]:
    header, found = run.header, []
    if header.model.unstable:
        found.append(
            "The model gives one image different scores from call to call, or from batch to batch. Each verdict "
            "here rests on a single draw, so the run is inconclusive."
        )
    if header.attack and not header.model.has_gradients:
        found.append(
            f"No gradient could be had: {header.model.gradients}. The attack was a random search (Square) instead, "
            "which is weaker: true accuracy under attack may be far lower."
        )
    elif count := random_searched(run):
        found.append(
            f"Gradients were zero or misleading, so {count:,} images were also attacked by random search (Square). "
            "This model may be masking its gradients: true accuracy under attack may be far lower."
        )
    for title, answers in {"test images": run.clean, **{f"images of {k}": v for k, v in run.ood.items()}}.items():
        if names := [answers.names[position] for position in (answers.predictions < 0).nonzero()[0]]:
            found.append(f"The model returned NaN on {len(names):,} {title} ({some(names)}). NaN is never right.")
    if header.data.images < _FEW_IMAGES:
        found.append("With so few images the intervals are wide. Test several hundred before a release.")
    return [*found, *header.remarks]


def not_tested(header: Header) -> list[str]:
    skipped = {
        "Adversarial attacks (left out by --only).": not header.attack,
        "Bad photos (left out by --only).": not header.natural,
        "Unknown inputs (they need --ood, and a place in --only).": not header.ood,
    }
    return [
        *(text for text, applies in skipped.items() if applies),
        "Attacks measured in L2 or L1, targeted attacks, patches and printed attacks.",
        "Kinds of bad photo other than brightness, blur, occlusion, JPEG and noise.",
        "Proof of robustness: an image that survived this search may still be breakable.",
        "Whether the test images were kept out of training, and whether they resemble production.",
    ]
