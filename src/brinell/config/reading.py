"""Combine a TOML file with flags or keywords, and explain what is wrong with them."""

import difflib
import os
import re
import tomllib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from brinell.config.fields import WHOLE_SUFFIXES, Flag, Options, flag_of, specs
from brinell.errors import InputError, first_line

Kind = TypeVar("Kind", bound=Options)

_MOST_BYTES = 20 * 2**20
_CODE_FILE = re.compile(r"[^+]+?\.py(?=:)")
_PREFIX = re.compile(r"\w\w+:")
"""Of a hub or a URL. One letter is a drive."""


def read_options(
    kind: type[Kind], options: Mapping[str, Any], file: str | Path | None = None, passed_over: Container[str] = ()
) -> Kind:
    """Options win over the file, whose keys in `passed_over` are not used. None means "not given"."""
    values = read_toml(kind, Path(file)) if file else {}
    values = {name: value for name, value in values.items() if name not in passed_over}
    values |= {name: value for name, value in options.items() if value is not None}
    try:
        return kind(**values)
    except ValidationError as error:
        raise InputError(_explain(kind, error, values)) from None


def read_toml(kind: type[Options], file: Path) -> dict[str, Any]:
    table = _table(file)
    flags = {key: Flag.of(field) for key, field in kind.model_fields.items()}
    values = {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise InputError(f"{file} gives one setting twice, in other letter case or with - for _: keep one.")
    values = {f"{key}_" if f"{key}_" in flags else key: value for key, value in values.items()}
    return {key: _beside(file.parent, key, flags.get(key, Flag()), value) for key, value in values.items()}


def _table(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise InputError(f"{file} is over the limit of {_MOST_BYTES >> 20} MB: give a settings file.")
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {file} ({first_line(error)}): give a TOML file, saved as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
        raise InputError(f"Cannot read {file} ({first_line(error)}): {_advice(line.strip())}.") from None


def _advice(line: str) -> str:
    if "\\" in line:
        return "write paths with / or in single quotes, as a backslash in double quotes is an escape"
    if odd := re.search(r"[\xa0\u2018-\u201f\u3000]", line):
        return f"replace {odd[0]!r}, which a word processor put in, by a plain quote or space"
    if "=" not in line and not line.startswith(("[", "]", '"')):
        return f"put a # in front of a title or remark such as {line[:60]!r}"
    if ";" in line:
        return 'part the items of a list with commas, as in ["a", "b"], and start a remark with #'
    return 'write each setting once, as key = value, with text and fractions in quotes, as in eps = "8/255"'


def _beside(folder: Path, key: str, flag: Flag, value: Any) -> Any:
    """Paths in a settings file start from that file's folder."""
    if flag.names is None:
        return value
    if flag.names == "code":
        named = [_CODE_FILE.sub(lambda found: str(_path(folder, key, found[0])), str(spec)) for spec in specs(value)]
        return named if flag.repeats or not named else named[0]
    if flag.repeats and isinstance(value, list):
        return [_beside(folder, key, flag, item) for item in value]
    if flag.repeats and isinstance(value, dict):
        return {name: _beside(folder, key, flag, item) for name, item in value.items()}
    if not isinstance(value, str) or (key == "classes" and "," in value and not os.path.lexists(folder / value)):
        return value
    if flag.names == "models":
        in_a_file = ".py:" in value or value.lower().endswith((".onnx", *WHOLE_SUFFIXES))
        return str(_path(folder, key, value)) if in_a_file and not _PREFIX.match(value) else value
    return _path(folder, key, value)


def _path(folder: Path, key: str, typed: str) -> Path:
    if set(typed) & set("\b\t\n\f\r"):
        raise InputError(f"The path {typed!r} of {key} holds a backslash escape: write it with / or in single quotes.")
    return folder / os.path.expanduser(typed.strip().replace("\\", "/"))  # noqa: PTH111 - Path's fails on ~$a.xlsx


def _explain(kind: type[Options], error: ValidationError, values: Mapping[str, Any]) -> str:
    problem = error.errors()[0]
    if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
        return str(cause)
    name = str(problem["loc"][0])
    if name in ("model", "data", "out") and name not in kind.model_fields:
        return f"{name!r} is not a setting: give it on the command line, or to the function."
    if name not in kind.model_fields:
        close = difflib.get_close_matches(name, kind.model_fields, n=1)
        fix = f"did you mean {close[0]!r}?" if close else "see the command's --help."
        return f"There is no option {name!r}: {fix}"
    if name not in values:
        return f"{flag_of(name)} is needed: see the command's --help."
    reason = problem["msg"].replace("Input should", "it should", 1)
    return f"{flag_of(name)} cannot be {values[name]!r}: {reason}."
