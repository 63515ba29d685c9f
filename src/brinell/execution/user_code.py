"""The user's own modules, which a worker cannot import."""

import dis
import itertools
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import util
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

Sources = dict[str, tuple[str, bytes]]
"""By a module's name, its file's path and content. A package without a file has an empty __init__.py."""


@cache
def is_own(name: str, file: str | None) -> bool:
    """Whether this is Python source that no installer put there."""
    if file is None or not file.endswith(".py") or name.partition(".")[0] in ("brinell", "__main__"):
        return False
    return Path(file).is_file() and not _installed(Path(file))


def _installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & {*path.parts}) or path.is_relative_to(sysconfig.get_path("stdlib"))


def add_imported(code: CodeType, package: str | None, sources: Sources) -> None:
    """Add the user's modules that this code imports when it runs, and those that they import."""
    for imported in _imports(code, package):
        for name, file in _own_files(imported):
            if name not in sources:
                sources[name] = str(file), file.read_bytes() if file.is_file() else b""
                parent = name if file.name == "__init__.py" else name.rpartition(".")[0]
                add_imported(compile(sources[name][1], file, "exec"), parent, sources)


def _own_files(imported: str) -> Iterator[tuple[str, Path]]:
    """Those of a module's packages, then its own. None is run: a method that is never called may import a script."""
    folders: list[str] = []
    for name in itertools.accumulate(imported.split("."), "{}.{}".format):
        package, _, last = name.rpartition(".")
        try:
            # Given a dotted name that is not loaded, util.find_spec would import what is before the dot.
            spec = PathFinder.find_spec(last, folders) if package and name not in sys.modules else util.find_spec(name)
        except (ImportError, ValueError):
            return
        folders = list(spec.submodule_search_locations or ()) if spec else []
        if spec and spec.origin and is_own(name, spec.origin):
            yield name, Path(spec.origin)
        elif spec and not spec.origin and folders and not _installed(Path(folders[0])):
            yield name, Path(folders[0], "__init__.py")
        else:
            return


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # The two steps before an import load its count of leading dots, and the names that follow `import`.
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield (name := util.resolve_name("." * level.argval + step.argval, package))
                yield from (f"{name}.{member}" for member in members.argval or ())
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imports(inner, package)


class _Shipped(MetaPathFinder, Loader):
    """Imports the sources that came from the main process, before anything of the same name here."""

    def __init__(self) -> None:
        self.sources: Sources = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname not in self.sources:
            return None
        file = self.sources[fullname][0]
        return ModuleSpec(fullname, self, origin=file, is_package=Path(file).name == "__init__.py")

    def exec_module(self, module: ModuleType) -> None:
        module.__file__, source = self.sources[module.__name__]
        exec(compile(source, module.__file__, "exec"), vars(module))  # noqa: S102 - this is what importing is


_shipped = _Shipped()


def install(sources: Sources) -> None:
    if sources and _shipped not in sys.meta_path:
        sys.meta_path.insert(0, _shipped)
    _shipped.sources |= sources


def uninstall() -> None:
    """A worker on a cluster outlives a run, and the next may bring other code under the same names."""
    for name in _shipped.sources:
        sys.modules.pop(name, None)
    _shipped.sources.clear()
