"""The options of hardening."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from brinell.config.fields import COUNT, DATA, Flag, Listed, Word, specs
from brinell.config.model import ModelOptions
from brinell.config.tests import Effort
from brinell.eps import NormName
from brinell.errors import InputError

Method = Literal["pgd", "fgsm", "trades", "noise", "ibp", "standard"]
Augmentation = Literal["shift", "flip"]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_OWN_OPTIONS: dict[str, tuple[Method, ...]] = {"steps": ("pgd", "trades"), "beta": ("trades",), "sigma": ("noise",)}


class HardenOptions(ModelOptions):
    """Every option of harden."""

    method: Annotated[Method, Word] = "pgd"
    """pgd, fgsm or trades against attacks; noise for smoothing; ibp for bounds; or standard (default: pgd)."""
    norm: Annotated[NormName | None, Word] = None
    """linf, l2 or l1 (default: that of --from, else linf; l2 with noise)."""
    eps: float | str | None = None
    """The radius to train for, such as 8/255 (default: the headline radius of --from, else the norm's usual one)."""
    steps: Annotated[int | None, Field(gt=0, le=1000), COUNT] = None
    """Attack steps for each batch, with pgd and trades (default: 3, doubled if the model learns to dodge them)."""
    beta: Amount | None = None
    """With trades: the weight of robustness against clean accuracy (default: 6)."""
    sigma: Amount | None = None
    """With noise: its standard deviation, which must be the one that you certify with (default: 0.25)."""
    from_: Annotated[Any, Flag("RUN", names="paths")] = None
    """A run of evaluate. Its three most harmful kinds of bad photo are trained on, and its test images are not."""
    corruptions: Annotated[tuple[Any, ...], BeforeValidator(specs), Flag(repeats=True, names="code")] = ()
    """Kinds of bad photo to train on as well, written as for evaluate."""
    augment: Annotated[tuple[Augmentation, ...], Listed] = ()
    """shift, flip or both: move each image by up to an eighth of its side, or mirror it (default: neither)."""
    epochs: Annotated[PositiveInt | None, COUNT] = None
    """Passes over the training images (default: 6 to 30, for about 2,500 updates)."""
    batch_size: Annotated[PositiveInt | None, COUNT] = None
    """Images per update (default: 16 to 128, by their number and size)."""
    learning_rate: Annotated[float | None, Field(gt=0, le=1), Flag("RATE")] = None
    """AdamW's peak rate (default: for each layer by the size of its weights, and lower if it is already trained)."""
    group_norm: bool = False
    """Replace BatchNorm by GroupNorm. This changes the architecture."""
    test: Annotated[Any, DATA] = None
    """Labelled test images. They are kept out of training, and the model is tested on them before and after."""
    limit: Annotated[PositiveInt | None, COUNT] = None
    """Compare on only this many images of --test."""
    effort: Annotated[Effort, Word] = "standard"
    """Of the attacks in that comparison: quick, standard or thorough (default: standard)."""
    seed: Annotated[int, Field(ge=0), COUNT] = 0
    """The same seed gives the same weights (default: 0)."""
    allow_chance: bool = False
    """Go on even when a trained model's accuracy suggests a wrong set-up."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        for name, methods in _OWN_OPTIONS.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise InputError(f"--{name} has no meaning for {self.method}: add --method {methods[0]}, or drop it.")
        if self.method == "noise" and self.norm not in (None, "l2"):
            raise InputError("Noise serves smoothing, which certifies in L2 only: leave out --norm.")
        if self.method == "ibp" and self.group_norm:
            raise InputError("Interval bounds cannot pass through GroupNorm: leave out --group-norm.")
        if self.limit and self.test is None:
            raise InputError("--limit applies to the test images: add --test DATA, or use --epochs to train less.")
        if not isinstance(self.from_, str | Path | None) and not hasattr(self.from_, "summary"):
            raise InputError("from_= takes a run: pass its folder, or what brinell.evaluate returned.")
        return self
