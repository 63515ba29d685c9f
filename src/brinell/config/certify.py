"""The options of certification."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from brinell.config.fields import COUNT, Flag, Options, Word
from brinell.errors import InputError

CertifyMethod = Literal["bounds", "smoothing"]

DEFAULT_ALPHA = 0.001
_DEFAULT_DRAWS = {"quick": 1000, "standard": 30_000, "thorough": 100_000}


class CertifyOptions(Options):
    certify: bool = False
    """Also prove a lower bound on accuracy under attack."""
    certify_method: Annotated[CertifyMethod | None, Word, Flag("METHOD")] = None
    """bounds proves it of the model; smoothing, in L2, of its vote under noise (default: smoothing with --sigma)."""
    sigma: Annotated[float | None, Field(gt=0, le=100)] = None
    """Smoothing: the standard deviation of the noise, for pixels in [0, 1]. Best that of the model's training."""
    alpha: Annotated[float | None, Field(gt=0, lt=0.5)] = None
    """Smoothing: the accepted chance that an image's certificate is false (default: 0.001)."""
    draws: Annotated[int | None, Field(gt=0, le=10**9), COUNT] = None
    """Smoothing: the most noisy copies of one image (default: 30,000; 1,000 or 100,000 by --effort)."""

    @property
    def certification(self) -> CertifyMethod | None:
        """The method as given, or as the other options imply."""
        if self.certify_method:
            return self.certify_method
        return "smoothing" if self.sigma else "bounds" if self.certify else None

    @property
    def smoothing_alpha(self) -> float:
        return self.alpha or DEFAULT_ALPHA

    @property
    def most_draws(self) -> int:
        return self.draws or _DEFAULT_DRAWS[vars(self)["effort"]]

    @model_validator(mode="after")
    def _check_certification(self) -> Self:
        method, settings = self.certification, vars(self)
        stray = [name for name in ("sigma", "alpha", "draws") if settings[name] is not None]
        if not self.sigma and (method == "smoothing" or (stray and not self.certify_method)):
            raise InputError("Smoothing needs the size of its noise: add --sigma, such as 0.25.")
        if method == "bounds" and stray:
            raise InputError(f"--{stray[0]} is for smoothing, and has no meaning for bounds: leave one of them out.")
        if method and "adversarial" not in settings["only"]:
            raise InputError("Certificates belong to the adversarial test: add adversarial to --only.")
        if method == "bounds" and settings["norm"] == "l1":
            raise InputError("Bounds are computed in L-inf and L2 only: change --norm, or leave out --certify.")
        return self
