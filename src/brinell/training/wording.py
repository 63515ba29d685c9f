"""A training in sentences."""

from collections.abc import Sequence

from brinell.eps import SCALES, format_eps
from brinell.errors import some
from brinell.training.adversary import CHECK_STEPS
from brinell.training.records import Recipe, Training


def threat_text(recipe: Recipe) -> str:
    return f"{SCALES[recipe.norm].title} {format_eps(recipe.eps)}"


def method_text(recipe: Recipe) -> str:
    threat = threat_text(recipe)
    return {
        "pgd": f"PGD-{recipe.steps} at {threat}",
        "fgsm": f"fast FGSM at {threat}",
        "trades": f"TRADES with beta {recipe.beta or 0:g} and {recipe.steps} steps at {threat}",
        "noise": f"Gaussian noise of sigma {recipe.sigma or 0:g}",
        "ibp": f"interval bounds at {threat}",
        "standard": "no attack",
    }[recipe.method]


def robust_title(recipe: Recipe) -> str | None:
    """What `Scores.robust` measures, unless it is the clean accuracy."""
    titles = {"noise": "Under noise", "ibp": "Proved by intervals", "standard": None}
    return titles.get(recipe.method, f"Under PGD-{CHECK_STEPS}")


def account(training: Training) -> list[str]:
    recipe, images, history = training.recipe, training.images, training.history
    assert history
    assert history.chosen
    verb = "Trained from scratch" if training.from_scratch else "Fine-tuned"
    lines = [
        f"{verb} with {method_text(recipe)}, on {images.trained:,} images in batches of {recipe.batch_size}. "
        f"Kept the averaged weights of epoch {history.chosen.epoch:g} of {recipe.epochs}."
    ]
    if recipe.corruptions:
        lines.append(f"Also trained on bad photos: {some([kind.title for kind in recipe.corruptions.values()], 10)}.")
    if images.dropped:
        lines.append(f"Left out of training, as test images, or copies or cases of them: {images.dropped:,}.")
    return lines + [
        f"At epoch {back.epoch:g}, {back.reason}. Went back to epoch {back.to_epoch:g}, and on with {back.remedy}."
        for back in history.rollbacks
    ]


def cautions(
    training: Training, missing_kinds: Sequence[str], out_of_reach: Sequence[str], no_onnx_reason: str | None
) -> list[str]:
    history, lines = training.history, []
    assert history
    assert history.chosen
    if history.chosen.scores.one_answer:
        lines.append("The new model gives every held-out image the same answer: use a smaller --eps or more --epochs.")
    elif history.chosen.scores.rank < history.start.rank:
        lines.append(
            "On the held-out images the new model is less robust than the old one: "
            "use more images, or a smaller --learning-rate."
        )
    if missing_kinds:
        lines.append(f"The run found {some(missing_kinds)} harmful, but holds no code: name it with --corruptions.")
    if out_of_reach:
        lines.append(
            f"The run's images ({some(out_of_reach)}) cannot be read again from here, so only exact copies of them "
            "were kept out of training: add --test DATA to find changed ones too."
        )
    if no_onnx_reason:
        lines.append(f"No ONNX file was written ({no_onnx_reason}): use the weights.")
    return lines
