"""The settings of a run. Each is declared once, for the flag, the TOML key and the Python keyword."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
)

from brinell.eps import SCALES, NormName, parse_grid
from brinell.errors import InputError, first_line

Test = Literal["adversarial", "natural", "ood"]
Criterion = Literal["untargeted", "targeted", "confidence", "evasion"]
Effort = Literal["quick", "standard", "thorough"]
Exposure = Literal["internal", "partner", "public"]
OutputKind = Literal["logits", "probabilities", "log-probabilities"]

DEFAULT_CONFIDENCE = 0.9
_PATH_KEYS = ("weights", "classes", "ood", "train", "shifted", "costs")
_CODE_KEYS = ("preprocess", "attacks", "corruptions")
_CODE_FILE = re.compile(r"[^+]+?\.py(?=:)")


def _listed(value: Any) -> Any:
    """Accept "a,b", one value or a list."""
    if isinstance(value, str):
        return [part.strip().lower() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _height_and_width(value: Any) -> Any:
    sides = _listed(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return [*sides, *sides] if isinstance(sides, list | tuple) and len(sides) == 1 else sides


def _named_sets(value: Any) -> Any:
    """Name each set after its file or folder, unless a mapping names them."""
    if isinstance(value, Mapping):
        return value
    named: dict[str, Any] = {}
    several = isinstance(value, list | tuple) and all(
        isinstance(item, str | Path) or getattr(item, "ndim", 0) == 4 for item in value
    )
    for source in value if several else [value]:
        name = Path(source).resolve().stem if isinstance(source, str | Path) else "unknown"
        named[f"{name} {len(named) + 1}" if name in named else name] = source
    return named


def _text(value: Any) -> Any:
    return str(value) if value is not None else None


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _radii(value: Any, info: ValidationInfo) -> tuple[float, ...]:
    norm = info.data.get("norm", "linf")
    return SCALES[norm].grid if value is None else parse_grid(value, norm)


def _several(value: Any) -> tuple[Any, ...]:
    """Accept "a,b", one thing or a list, and keep the letter case."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    return tuple(value) if isinstance(value, list | tuple | set) else (value,)


def _specs(value: Any) -> tuple[Any, ...]:
    """A comma in the path of a file that exists is part of the path."""
    listed = value if isinstance(value, list | tuple) else [value]
    return tuple(part for given in listed for part in ([given] if _names_one_file(given) else _several(given)))


def _names_one_file(spec: Any) -> bool:
    file, found, rest = str(spec).partition(".py:")
    return bool(found) and "," not in rest and os.path.isfile(f"{file}.py")  # noqa: PTH113 - any text may come


Listed = BeforeValidator(_listed)
Word = BeforeValidator(_word)
Classes = Annotated[tuple[int | str, ...], BeforeValidator(_several)]
Side = Annotated[int, Field(gt=0, le=4096)]


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    norm: Annotated[NormName, Word] = "linf"
    """How the size of an attack is measured: linf, l2 or l1 (default: linf)."""
    eps: Annotated[tuple[float, ...], BeforeValidator(_radii), Field(default=None, validate_default=True)]
    """Attack radii for pixels in [0, 1], such as 1/255,2/255,0.03 (default: eight that suit the norm)."""
    attacks: Annotated[tuple[Any, ...], BeforeValidator(_specs), Field(min_length=1)] = ("auto",)
    """auto, fgsm, bim, pgd, cw, apgd-ce, apgd-dlr, apgd-t, fab, fmn, square, autoattack or file.py:function;
    several with commas, and settings as in pgd:steps=50 (default: auto)."""
    effort: Annotated[Effort, Word] = "standard"
    """quick screens; standard adapts and audits; thorough adds AutoAttack on the survivors (default: standard)."""
    criterion: Annotated[Criterion | None, Word] = None
    """What counts as success: untargeted, targeted, confidence or evasion (default: any wrong answer)."""
    target: int | str | None = None
    """Targeted: the class, by name or number, that the attacker wants."""
    benign: Classes = ()
    """Evasion: the classes that are let through."""
    malicious: Classes = ()
    """Evasion: the classes that try to get through (default: all others)."""
    only: Annotated[tuple[Test, ...], Listed] = get_args(Test)
    """Which of adversarial,natural,ood to run after the clean baseline (default: all)."""
    corruptions: Annotated[tuple[Any, ...], BeforeValidator(_specs)] = ()
    """Kinds of bad photo: names, all, chains such as tilt+glare+jpeg, or file.py:function (default: ten usual ones)."""
    severities: bool = False
    """Also run ImageNet-C's five severities, and give the mean corruption error."""
    shifted: Any = None
    """A second labelled set from other conditions. The tests are repeated on it."""
    train: Any = None
    """Labelled training images: they fit the detectors of unknown inputs, and are searched for test images."""
    reject: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The share of good inputs that a detector of unknown inputs may turn away (default: 0.05)."""
    features: str | None = None
    """The layer or ONNX node whose input is the feature vector (default: the last linear one)."""
    ood: Annotated[dict[Annotated[str, Field(min_length=1)], Any], BeforeValidator(_named_sets)] = {}
    """Images of none of the model's classes. Repeat it for several sets (default: generated ones)."""
    confidence: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The probability from which an answer counts as confident (default: 0.9).
    If set, accuracy under attack is also given for answers that stay this confident."""
    costs: Any = None
    """A CSV or xlsx table of each confusion's severity, from 1 to 5."""
    exposure: Annotated[Exposure | None, Word] = None
    """Who can reach the model: internal, partner or public (default: public)."""
    floor: Annotated[float, Field(gt=0, le=1)] | None = None
    """The lowest accuracy that you accept (default: 0.8)."""
    severe_limit: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The largest share of images with a severe error that you accept (default: 0.01)."""
    limit: PositiveInt | None = None
    """Use only this many images of each set but --train."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The same seed gives the same results (default: 0)."""

    weights: Path | None = None
    """A state dict (.safetensors, .pt) for a file.py:factory, timm or torchvision model."""
    classes: Path | tuple[str, ...] | None = None
    """A text file with one class name per line, or names such as dog,cat; in the order of the outputs."""
    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_height_and_width)] = None
    """The model's input size, such as 224 or 160x256 (height x width). Images are stretched to it."""
    mean: Annotated[tuple[FiniteFloat, ...] | None, Listed] = None
    """Subtracted from [0, 1] pixels before the model, such as 0.485,0.456,0.406."""
    std: Annotated[tuple[Annotated[FiniteFloat, Field(gt=0)], ...] | None, Listed] = None
    """Pixels are then divided by this, such as 0.229,0.224,0.225."""
    preprocess: Callable[..., Any] | str | None = None
    """file.py:function, run on [0, 1] images in front of the model. Gradients pass straight through it."""
    output: Annotated[str | None, BeforeValidator(_text)] = None
    """The name or position of the class scores, for a model with several outputs."""
    output_kind: OutputKind | None = None
    """logits, probabilities or log-probabilities (default: detected)."""
    allow_chance: bool = False
    """Go on even when the clean accuracy suggests a wrong set-up."""

    device: Annotated[str | None, BeforeValidator(_text)] = None
    """cpu, cuda or cuda:N (default: CUDA when present)."""
    batch_size: PositiveInt | None = None
    """Images per pass (default: by image size and device)."""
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


def make_config(options: Mapping[str, Any], file: str | Path | None = None) -> Config:
    """Combine a TOML file with options, which win. None means "not given"."""
    values = _read_toml(Path(file)) if file else {}
    values |= {name: value for name, value in options.items() if value is not None}
    try:
        config = Config(**values)
    except ValidationError as error:
        raise InputError(_explain(error, values)) from None
    _check_criterion(config)
    return config


def _check_criterion(config: Config) -> None:
    given = {"target": config.target is not None, "benign": bool(config.benign), "malicious": bool(config.malicious)}
    takes = {"targeted": ["target"], "evasion": ["benign", "malicious"]}.get(config.success, [])
    if takes and not given[takes[0]]:
        raise InputError(f"The {config.success} criterion needs a class: add --{takes[0]} CLASS.")
    if stray := [name for name in given if given[name] and name not in takes]:
        raise InputError(f"--{stray[0]} has no meaning for the {config.success} criterion: leave one of them out.")


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} ({first_line(error)}): give a UTF-8 TOML file.") from None
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    return values | {key: _beside(file, key, values[key]) for key in _PATH_KEYS + _CODE_KEYS if key in values}


def _beside(file: Path, key: str, value: Any) -> Any:
    """Paths in a settings file start from that file's folder."""
    if key == "ood" and isinstance(value, list):
        return [_beside(file, key, item) for item in value]
    if isinstance(value, dict) and key == "ood":
        return {name: _beside(file, key, item) for name, item in value.items()}
    if key == "classes" and isinstance(value, str) and "," in value and not (file.parent / value).exists():
        return value
    if key in _CODE_KEYS:
        specs = [_CODE_FILE.sub(lambda found: str(file.parent / found[0]), str(spec)) for spec in _specs(value)]
        return specs[0] if key == "preprocess" and specs else specs
    return file.parent / value if isinstance(value, str) else value


def _explain(error: ValidationError, values: Mapping[str, Any]) -> str:
    problem = error.errors()[0]
    name, cause = str(problem["loc"][0]), problem.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return str(cause)
    if name not in Config.model_fields:
        close = difflib.get_close_matches(name, Config.model_fields, n=1)
        fix = f"did you mean {close[0]!r}?" if close else "see brinell evaluate --help."
        return f"There is no option {name!r}: {fix}"
    reason = problem["msg"].replace("Input should", "it should", 1)
    return f"--{name.replace('_', '-')} cannot be {values[name]!r}: {reason}."
