"""The options that choose the tests, and what counts as a failure."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PositiveInt, ValidationInfo, model_validator

from brinell.config.fields import COUNT, DATA, FILE, SHARE, Flag, Listed, Options, Word, named_sets, several, specs
from brinell.eps import SCALES, NormName, parse_grid
from brinell.errors import InputError

Test = Literal["adversarial", "natural", "ood"]
Criterion = Literal["untargeted", "targeted", "confidence", "evasion"]
Effort = Literal["quick", "standard", "thorough"]
Exposure = Literal["internal", "partner", "public"]

DEFAULT_CONFIDENCE = 0.9


def _radii(value: Any, info: ValidationInfo) -> tuple[float, ...]:
    norm = info.data.get("norm", "linf")
    return SCALES[norm].grid if value is None else parse_grid(value, norm)


Classes = Annotated[tuple[int | str, ...], BeforeValidator(several), Flag("CLASSES")]
_CODE, _SETS = Flag(repeats=True, names="code"), Flag("DATA", repeats=True, names="paths")


class TestOptions(Options):
    norm: Annotated[NormName, Word] = "linf"
    """How the size of an attack is measured: linf, l2 or l1 (default: linf)."""
    eps: Annotated[
        tuple[float, ...], BeforeValidator(_radii), Flag(repeats=True), Field(default=None, validate_default=True)
    ]
    """Attack radii for pixels in [0, 1], such as 1/255,2/255,0.03 (default: eight that suit the norm)."""
    attacks: Annotated[tuple[Any, ...], BeforeValidator(specs), _CODE, Field(min_length=1)] = ("auto",)
    """auto, fgsm, bim, pgd, cw, apgd-ce, apgd-dlr, apgd-t, fab, fmn, square, autoattack or file.py:function;
    several with commas, and settings as in pgd:steps=50 (default: auto)."""
    effort: Annotated[Effort, Word] = "standard"
    """quick screens; standard adapts and audits; thorough adds AutoAttack on the survivors (default: standard)."""
    criterion: Annotated[Criterion | None, Word] = None
    """What counts as success: untargeted, targeted, confidence or evasion (default: any wrong answer)."""
    target: Annotated[int | str | None, Flag("CLASS")] = None
    """Targeted: the class, by name or number, that the attacker wants."""
    benign: Classes = ()
    """Evasion: the classes that are let through."""
    malicious: Classes = ()
    """Evasion: the classes that try to get through (default: all others)."""
    only: Annotated[tuple[Test, ...], Listed] = get_args(Test)
    """Which of adversarial,natural,ood to run after the clean baseline (default: all)."""
    corruptions: Annotated[tuple[Any, ...], BeforeValidator(specs), _CODE] = ()
    """Kinds of bad photo: names, all, chains such as tilt+glare+jpeg, or file.py:function (default: ten usual ones)."""
    severities: bool = False
    """Also run ImageNet-C's five severities, and give the mean corruption error."""
    shifted: Annotated[Any, DATA] = None
    """A second labelled set from other conditions. The tests are repeated on it."""
    train: Annotated[Any, DATA] = None
    """Labelled training images: they fit the detectors of unknown inputs, and are searched for test images."""
    reject: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The share of good inputs that a detector of unknown inputs may turn away (default: 0.05)."""
    features: str | None = None
    """The layer or ONNX node whose input is the feature vector (default: the last linear one)."""
    ood: Annotated[dict[Annotated[str, Field(min_length=1)], Any], BeforeValidator(named_sets), _SETS] = Field(
        default_factory=dict
    )
    """Images of none of the model's classes. Repeat it for several sets (default: generated ones)."""
    confidence: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The probability from which an answer counts as confident (default: 0.9).
    If set, accuracy under attack is also given for answers that stay this confident."""
    costs: Annotated[Any, FILE] = None
    """A CSV or xlsx table of each confusion's severity, from 1 to 5."""
    exposure: Annotated[Exposure | None, Word] = None
    """Who can reach the model: internal, partner or public (default: public)."""
    floor: Annotated[float | None, Field(gt=0, le=1), SHARE] = None
    """The lowest accuracy that you accept (default: 0.8)."""
    severe_limit: Annotated[float | None, Field(ge=0, lt=1), SHARE] = None
    """The largest share of images with a severe error that you accept (default: 0.01)."""
    limit: Annotated[PositiveInt | None, COUNT] = None
    """Use only this many images of each set but --train."""
    seed: Annotated[int, Field(ge=0), COUNT] = 0
    """The same seed gives the same results (default: 0)."""
    allow_chance: bool = False
    """Go on even when the clean accuracy suggests a wrong set-up."""
    note: str = ""
    """A remark to show at the top of the report."""

    @property
    def threshold(self) -> float:
        return self.confidence or DEFAULT_CONFIDENCE

    @property
    def success(self) -> Criterion:
        """The criterion as given, or as the classes that were named imply."""
        if self.criterion:
            return self.criterion
        if self.benign or self.malicious:
            return "evasion"
        return "untargeted" if self.target is None else "targeted"

    @model_validator(mode="after")
    def _check_criterion(self) -> Self:
        given = {"target": self.target is not None, "benign": bool(self.benign), "malicious": bool(self.malicious)}
        takes = {"targeted": ["target"], "evasion": ["benign", "malicious"]}.get(self.success, [])
        if takes and not given[takes[0]]:
            raise InputError(f"The {self.success} criterion needs a class: add --{takes[0]} CLASS.")
        if stray := [name for name in given if given[name] and name not in takes]:
            raise InputError(f"--{stray[0]} has no meaning for the {self.success} criterion: leave one of them out.")
        return self
