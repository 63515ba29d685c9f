"""One torch call as a mode sees it, under one name whether it came as a method, an operator or an aten op."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_LAYERS = {"conv1d", "conv2d", "conv3d", "convolution", "linear", "addmm", "matmul", "mm", "bmm", "einsum"}
_AUGMENTED = {f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()}  # noqa: SIM905


class Call:
    def __init__(self, func: Any, args: Sequence[Any], kwargs: Any) -> None:
        self.func, self.args, self.kwargs = func, args, kwargs or {}
        self.name, self.in_place = _parse(_spelling(func))
        self.tensors = [*tensors_in((*args, *self.kwargs.values()))]

    @property
    def layer_input(self) -> Tensor | None:
        """The batch, if this is a weighted layer."""
        return self.tensors[self.name == "addmm"] if self.name in _LAYERS else None

    def run(self, swap: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Any:
        """Make the call, with each tensor replaced by `swap` of it."""
        kwargs = {key: _swapped(value, swap) for key, value in self.kwargs.items()}
        return self.func(*_swapped(tuple(self.args), swap), **kwargs)


def is_scripted(modules: Sequence[nn.Module]) -> bool:
    return any(isinstance(part, ScriptModule) for module in modules for part in module.modules())


def watching(note: Callable[[Call, Any], None], *, scripted: bool) -> AbstractContextManager[Any]:
    """Shows `note` each call and its result. TorchScript's never pass through Python, and are slower to watch."""
    mode: Callable[[], _InPython | _InTorchScript] = _InTorchScript if scripted else _InPython
    (watcher := mode()).note = note
    return watcher


class _Watcher:
    note: Callable[[Call, Any], None]

    def _watch(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        self.note(Call(func, args, kwargs), result := func(*args, **(kwargs or {})))
        return result


class _InPython(_Watcher, TorchFunctionMode):
    __torch_function__ = _Watcher._watch


class _InTorchScript(_Watcher, TorchDispatchMode):
    __torch_dispatch__ = _Watcher._watch


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from tensors_in(part)


def _swapped(value: Any, swap: Callable[[Tensor], Tensor]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_swapped(part, swap) for part in value)
    return swap(value) if isinstance(value, Tensor) else value


def _spelling(func: Any) -> str:
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        return ("set_" if name == "__set__" else "") + getattr(func.__self__, "__name__", "")
    return name


@cache
def _parse(spelling: str) -> tuple[str, bool]:
    """The plain name, and whether the call writes to its first argument."""
    name = spelling.partition(".")[0]
    if name in _AUGMENTED:
        return name[3:-2], True
    return name.strip("_"), name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
