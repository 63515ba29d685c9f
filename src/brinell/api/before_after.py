"""Test a model before and after its hardening."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from brinell.api.compare import Comparison, compare
from brinell.api.evaluate import evaluate
from brinell.api.results import Results
from brinell.config.harden import HardenOptions
from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.data.image_set import ImageSet
from brinell.eps import LARGEST_EPS, SCALES, SMALLEST_EPS, headline_eps
from brinell.progress import OnProgress
from brinell.store.records import Header
from brinell.training.job import Trained
from brinell.training.recipe import SIGMAS_IN_REACH
from brinell.training.records import Recipe

_MULTIPLES = (0.25, 0.5, 1, 1.5, 2)
# Enough to certify SIGMAS_IN_REACH, whatever the effort.
_DRAWS = 10_000


@dataclass(frozen=True)
class Loading:
    model: Any
    options: dict[str, Any]


@dataclass(frozen=True)
class Trial:
    before: Results
    after: Results
    comparison: Comparison


@dataclass(frozen=True)
class CroppedImages:
    """A dataset. Reports call it by this name."""

    images: ImageSet

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, position: int) -> tuple[Tensor, int]:
        return self.images.batch([position]).images[0], self.images.label(position)


def compare_before_after(
    old: Loading,
    new: Loading,
    trained: Trained,
    settings: HardenOptions,
    earlier: Header | None,
    folder: Path,
    on_progress: OnProgress,
) -> tuple[Trial, Trial]:
    """In the norm that was trained for, with bad photos, and in another. `earlier` is the run that was learned from."""
    recipe = trained.training.recipe
    # A model that starts from scratch is at chance, and so is one whose training failed. Both are results.
    shared = {"limit": settings.limit, "effort": settings.effort, "seed": settings.seed, "allow_chance": True}

    def trial(norm: str, **tests: Any) -> Trial:
        def run(when: str, loading: Loading) -> Results:
            options: dict[str, Any] = {**loading.options, **shared, **tests, "norm": norm}
            with ExitStack() as stack:
                cropped = trained.cropped_test
                return evaluate(
                    loading.model,
                    CroppedImages(cropped(stack, settings.limit)) if cropped else settings.test,
                    out=folder / norm / when,
                    on_progress=lambda stage, *so_far: on_progress(f"{when}, {SCALES[norm].title}: {stage}", *so_far),
                    **options,
                )

        before, after = run("before", old), run("after", new)
        return Trial(before, after, compare(before, after, out=folder / norm))

    kinds = [*_ranges(earlier), *settings.corruptions]
    own = trial(
        recipe.norm,
        eps=_radii(recipe, earlier, min(trained.training.model.input[1:])),
        only=["adversarial", "natural"],
        corruptions=kinds if earlier and earlier.natural else ["default", *kinds],
        certify=recipe.method in ("ibp", "noise"),
        sigma=recipe.sigma,
        draws=_DRAWS if recipe.sigma else None,
    )
    return own, trial("l2" if recipe.norm == "linf" else "linf", only=["adversarial"])


def _radii(recipe: Recipe, earlier: Header | None, side: int) -> list[float]:
    """Those of the earlier run, or such that the reports quote the radius that was trained for."""
    if earlier and earlier.attack and earlier.attack.norm == recipe.norm:
        radii = [*earlier.attack.eps, recipe.eps]
    else:
        around = (multiple * recipe.eps for multiple in _MULTIPLES)
        radii = [eps for eps in around if headline_eps([eps, recipe.eps], recipe.norm, side) == recipe.eps]
    largest = SIGMAS_IN_REACH * recipe.sigma if recipe.sigma else 1 if recipe.norm == "linf" else LARGEST_EPS
    return [eps for eps in radii if SMALLEST_EPS <= eps <= largest]


def _ranges(earlier: Header | None) -> list[str]:
    """The run's built-in kinds and chains of them, over the ranges that it tested."""
    specs = []
    for stored, sweep in earlier.natural.items() if earlier else ():
        name, side = stored.partition(" ")[0], min(earlier.model.input[1:])  # type: ignore[union-attr]
        if name in CORRUPTIONS and {*CORRUPTIONS[name].sweep(side)} != {*sweep.strengths}:
            specs.append(f"{name}:to={max(sweep.strengths, key=abs)}")
        elif all(part in CORRUPTIONS for part in name.split("+")):
            specs.append(name)
    return specs
