"""Tell one version of a user's function from another, so that a run does not resume with edited code."""

import functools
import hashlib
import inspect
from collections.abc import Iterable
from typing import Any


def fingerprint(function: Any) -> str:
    """Of its source, the plain values that it uses, and the functions of its own module that it calls."""
    return hashlib.sha256(_code(function, set()).encode()).hexdigest()


def _code(function: Any, seen: set[int]) -> str:
    if isinstance(function, functools.partial):
        return _code(function.func, seen) + _plain([*function.args, *function.keywords.items()])
    if inspect.ismethod(function):
        return _code(function.__func__, seen) + _plain(getattr(function.__self__, "__dict__", {}).values())
    if not inspect.isfunction(function):
        return _code(function.__call__, seen) if inspect.ismethod(function.__call__) else type(function).__qualname__
    seen.add(id(function))
    try:
        text = inspect.getsource(function)
    except OSError:
        text = function.__code__.co_code.hex() + _plain([*function.__code__.co_consts, *function.__code__.co_names])
    bound = inspect.getclosurevars(function)
    used = [*(function.__defaults__ or ()), *bound.nonlocals.values(), *bound.globals.values()]
    helpers = (value for value in used if inspect.isfunction(value) and value.__globals__ is function.__globals__)
    return text + _plain(used) + "".join(_code(helper, seen) for helper in helpers if id(helper) not in seen)


def _plain(values: Iterable[Any]) -> str:
    """Lists and dicts are left out: they are more often a cache or a log than a setting."""
    return "".join(
        _plain(value) if isinstance(value, tuple) else f"{value!r},"
        for value in values
        if isinstance(value, int | float | str | tuple)
    )
