"""From what a user types or passes to an attack with its settings."""

import ast
import inspect
import re
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from brinell.attacks.named.apgd import ApgdCe, ApgdDlr, ApgdTargeted
from brinell.attacks.named.autoattack import AutoAttack
from brinell.attacks.named.black_box import Bandits, HopSkipJump, Nes, Rays, Transfer
from brinell.attacks.named.carlini_wagner import CarliniWagner
from brinell.attacks.named.fab import Fab
from brinell.attacks.named.fmn import Fmn
from brinell.attacks.named.method import GivesUp, Method
from brinell.attacks.named.pgd import Bim, Fgsm, Pgd
from brinell.attacks.named.plugin import OFFERED, REQUIRED, Plugin, parameters
from brinell.attacks.named.random_search import SquareAttack
from brinell.errors import InputError, first_line
from brinell.models.factory import import_name

__all__ = ["BUILT_IN", "ENTRY_POINTS", "Method", "built_in", "resolve"]

ENTRY_POINTS = "brinell.attacks"
BUILT_IN: dict[str, type[Method]] = {
    method.family: method
    for method in (
        *(Fgsm, Bim, Pgd, CarliniWagner, ApgdCe, ApgdDlr, ApgdTargeted, Fab, Fmn, SquareAttack, AutoAttack),
        *(Nes, Bandits, Transfer, Rays, HopSkipJump),
    )
}
_ALIASES = {"apgd": "apgd-ce", "hsja": "hopskipjump", "hop-skip-jump": "hopskipjump", "bandit": "bandits"}
_IN_A_FILE = re.compile(r"(.+\.py):(\w+)(?::(.*))?")


def resolve(spec: str | Callable[..., Any], /, **settings: Any) -> Method:
    """`spec` is a name, `file.py:function`, either with `:setting=value` parts, or a function."""
    if callable(spec):
        return _plugin(spec, _title(spec), settings)
    if not isinstance(spec, str):
        raise InputError(f"An attack cannot be a {type(spec).__name__}: give a name, such as 'pgd', or a function.")
    if match := _IN_A_FILE.fullmatch(spec.strip()):
        return _plugin(import_name(Path(match[1]), match[2]), match[2], _literals(_typed(match[3])) | settings)
    name, _, typed = spec.partition(":")
    key = _canonical(name)
    if method := built_in(spec):
        return _with_settings(method, _typed(typed) | settings)
    installed = {_canonical(entry.name): entry for entry in entry_points(group=ENTRY_POINTS)}
    if key in installed:
        return _plugin(_load(installed[key]), installed[key].name, _literals(_typed(typed)) | settings)
    names = ", ".join(["auto", *BUILT_IN, *sorted(installed.keys() - BUILT_IN.keys())])
    raise InputError(f"There is no attack {name!r}: use one of {names}, or file.py:function.")


def built_in(spec: object) -> type[Method] | None:
    key = _canonical(spec.partition(":")[0]) if isinstance(spec, str) else ""
    return BUILT_IN.get(_ALIASES.get(key, key))


def _canonical(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _typed(text: str | None) -> dict[str, Any]:
    settings = {}
    for part in text.split(":") if text else ():
        key, equals, value = part.partition("=")
        if not equals:
            raise InputError(f"Cannot read the attack setting {part!r}: write it as name=value, as in pgd:steps=50.")
        settings[key.strip()] = value.strip()
    return settings


def _with_settings(method: type[Method], settings: dict[str, Any]) -> Method:
    settings = {key.lower(): _canonical(value) if isinstance(value, str) else value for key, value in settings.items()}
    _refuse_unknown(method.family, settings, sorted(method.model_fields, key=GivesUp.model_fields.__contains__))
    try:
        return method(**settings)
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise problem["ctx"]["error"] from None
        key = str(problem["loc"][0])
        schema = method.model_json_schema()["properties"][key]
        allowed = schema.get("anyOf", [schema])[0]["description"]
        raise InputError(f"{method.family} cannot take {key}={settings[key]!r}: give {allowed}.") from None


def _refuse_unknown(name: str, settings: dict[str, Any], known: list[str]) -> None:
    if unknown := [key for key in settings if key not in known]:
        fix = f"it takes {', '.join(known)}" if known else "it takes none"
        raise InputError(f"{name} has no setting {unknown[0]!r}: {fix}.")


def _plugin(function: Any, title: str, settings: dict[str, Any]) -> Plugin:
    try:
        declared = parameters(function)
        inspect.signature(function).bind(
            *REQUIRED, **dict.fromkeys(key for key in declared if key in (*OFFERED, *settings))
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The plug-in {title} cannot be called ({first_line(error)}): "
            f"make it a function of ({', '.join(REQUIRED)}), with a value for anything else that it needs."
        ) from None
    _refuse_unknown(title, settings, [key for key in declared if key not in OFFERED])
    return Plugin(function=function, title=title, settings=tuple(sorted(settings.items())))


def _title(function: Any) -> str:
    inner = getattr(function, "func", function)
    return getattr(inner, "__name__", type(inner).__name__)


def _literals(settings: dict[str, str]) -> dict[str, Any]:
    """A plug-in's settings have no declared types, so what reads as a Python value becomes one."""

    def literal(text: str) -> Any:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text

    return {key: literal(text) for key, text in settings.items()}


def _load(entry: EntryPoint) -> Any:
    try:
        return entry.load()
    except Exception as error:
        raise InputError(
            f"The plug-in {entry.name} cannot be loaded ({type(error).__name__}: {first_line(error)}): "
            "reinstall its package."
        ) from error
