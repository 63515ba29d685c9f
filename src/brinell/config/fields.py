"""What options are built from: readers of what users type, and marks for flags and TOML files."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.fields import FieldInfo

WHOLE_SUFFIXES = (".pt", ".pth", ".pt2", ".ts", ".torchscript", ".pkl", ".ckpt", ".bin", ".safetensors")
"""How the names of torch's model files end."""


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)


@dataclass(frozen=True)
class Flag:
    """How an option is typed."""

    placeholder: str | None = None
    repeats: bool = False
    names: Literal["paths", "code", "models"] | None = None
    """In a settings file, such names start from that file's folder."""

    @classmethod
    def of(cls, field: FieldInfo) -> "Flag":
        return next((mark for mark in field.metadata if isinstance(mark, cls)), cls())


def flag_of(option: str | None) -> str:
    """A name's last underscore, as in from_, is left out."""
    return f"--{option}".rstrip("_").replace("_", "-")


def as_list(value: Any) -> Any:
    """Accept "a,b", one value or a list."""
    if isinstance(value, str):
        value = re.split("[,;]", value)
    if isinstance(value, list | tuple):
        return [*map(as_word, value)]
    return [value] if isinstance(value, int | float) else value


def height_and_width(value: Any) -> Any:
    sides = as_list(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return [*sides, *sides] if isinstance(sides, list | tuple) and len(sides) == 1 else sides


def named_sets(value: Any) -> Any:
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


def as_text(value: Any) -> Any:
    return str(value) if value is not None else None


def as_word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def several(value: Any) -> tuple[Any, ...]:
    """Accept "a,b", one thing or a list, and keep the letter case."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    return tuple(value) if isinstance(value, list | tuple | set) else (value,)


def specs(value: Any) -> tuple[Any, ...]:
    """A comma in the path of a file that exists is part of the path."""
    listed = value if isinstance(value, list | tuple) else [value]
    return tuple(part for given in listed for part in ([given] if _names_one_file(given) else several(given)))


def _names_one_file(spec: Any) -> bool:
    file, found, rest = str(spec).partition(".py:")
    return bool(found) and "," not in rest and os.path.isfile(f"{file}.py")  # noqa: PTH113 - any text may come


Listed = BeforeValidator(as_list)
Word = BeforeValidator(as_word)
Text = BeforeValidator(as_text)
COUNT, SHARE = Flag("N"), Flag("SHARE")
FILE, DATA = Flag("FILE", names="paths"), Flag("DATA", names="paths")
