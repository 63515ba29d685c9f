"""What the user defines in a Python file."""

import importlib.util
import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from brinell.errors import InputError, first_line


def import_name(file: Path, name: str) -> Any:
    """Run the user's file, and return what it defines under that name."""
    with users_code(f"{file}:{name}", "correct the file"):
        return _find(file, name)


def call_factory(file: Path, name: str) -> Any:
    """Import the file, and call the named function or class."""
    with users_code(f"{file}:{name}", "name a function that takes no arguments and returns the model"):
        factory = _find(file, name)
        model = factory if isinstance(factory, nn.Module) else factory()
    if not callable(model):
        raise InputError(f"{file}:{name} returned a {type(model).__name__}: make it return the model.")
    return model


@contextmanager
def users_code(name: str, fix: str) -> Iterator[None]:
    """It may import from the working folder. Explain any failure, and restore the import path and the random state."""
    path = sys.path[:]
    sys.path.insert(0, str(Path.cwd()))
    try:
        # Random initial weights are part of the model, so they must not vary.
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            yield
    except InputError:
        raise
    except Exception as error:
        fix = "install what it imports" if isinstance(error, ImportError) else fix
        raise InputError(f"{name} failed ({type(error).__name__}: {first_line(error)}): {fix}.") from error
    finally:
        sys.path[:] = path


def _find(file: Path, name: str) -> Any:
    if not file.is_file():
        raise InputError(f"The file {file} does not exist: check the path.")
    if file.suffix != ".py":
        raise InputError(f"{file} is not a Python file: give file.py:name.")
    module = _import(file.resolve())
    if not hasattr(module, name):
        raise InputError(f"{file} defines nothing called {name!r}: check the name after the colon.")
    return getattr(module, name)


def _import(file: Path) -> ModuleType:
    """Run the file with its neighbours and its package importable."""
    package = [*itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents)]
    sys.path[:0] = map(str, (file.parent, file.parents[len(package)]))
    name = ".".join([*(folder.name for folder in reversed(package)), f"brinell_user_{file.stem}"])
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
