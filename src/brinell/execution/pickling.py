"""Carry live objects to a process that has neither the user's files nor the same device."""

import functools
import io
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from importlib import import_module
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch
from torch import Tensor
from torch.nn.utils import parametrize

from brinell.execution import user_code

# Of the memory that torch allocates, in bytes.
_ALIGNMENT = 64
_CACHED_FUNCTION = type(functools.cache(len))
_LOCKS: dict[type, Callable[[], Any]] = {type(make()): make for make in (threading.Lock, threading.RLock)}
_move: ContextVar[tuple[torch.device, torch.device]] = ContextVar("move")


def dumps(thing: Any, substitute: Callable[[Any], Any]) -> bytes:
    """The user's classes and functions go by value, with the globals that they use: no file of theirs is run again.

    `substitute` may give an object of the same class to go in the place of any other.
    """
    sources: user_code.Sources = {}
    by_value, buffer = ExitStack(), io.BytesIO()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, FunctionType | type | ModuleType):
                _take_if_own(item, by_value, sources)
            if (other := substitute(item)) is not None:
                return other.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return _reduce(item) or super().reducer_override(item)

    with by_value:
        # Unlike plain pickle, torch.save keeps views on one storage together, and can load onto another device.
        module: Any = SimpleNamespace(__name__="cloudpickle", Pickler=Pickler)
        torch.save(thing, buffer, module, pickle.HIGHEST_PROTOCOL)
    return pickle.dumps((sources, buffer.getvalue()))


def loads(data: bytes, theirs: torch.device, ours: torch.device) -> Any:
    """What was on their device goes to ours."""
    sources, content = pickle.loads(data)  # noqa: S301 - from the main process
    user_code.install(sources)
    _move.set((theirs, ours))
    return torch.load(io.BytesIO(content), {str(theirs): str(ours)}, weights_only=False)


def _take_if_own(item: FunctionType | type | ModuleType, by_value: ExitStack, sources: user_code.Sources) -> None:
    name = item.__name__ if isinstance(item, ModuleType) else item.__module__
    module = sys.modules.get(name)
    own = module is not None and user_code.is_own(name, vars(module).get("__file__"))
    if own and name not in cloudpickle.list_registry_pickle_by_value():
        cloudpickle.register_pickle_by_value(module)
        by_value.callback(cloudpickle.unregister_pickle_by_value, module)
    if isinstance(item, FunctionType) and (own or name == "__main__"):
        user_code.add_imported(item.__code__, item.__globals__.get("__package__"), sources)


def _reduce(item: Any) -> tuple[Any, ...] | None:
    """For what pickle refuses, or would tie to this machine."""
    if isinstance(item, torch.device):
        return _device, (str(item),)
    if type(item) is Tensor and item.is_cpu and item.layout == torch.strided and not item.is_quantized:
        return _as_aligned(item) if item.numel() and item.untyped_storage().data_ptr() % _ALIGNMENT else None
    if isinstance(item, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        torch.jit.save(item, buffer := io.BytesIO())
        return _scripted, (buffer.getvalue(),)
    if isinstance(item, torch.nn.Module) and parametrize.is_parametrized(item):
        return object.__new__, (type(item),), vars(item)
    if type(item) in _LOCKS:
        return _LOCKS[type(item)], ()
    if isinstance(item, _CACHED_FUNCTION):
        return _cached, (item.__wrapped__, item.cache_parameters())
    if "onnxruntime" in sys.modules and isinstance(item, sys.modules["onnxruntime"].InferenceSession):
        return _session, (item._model_bytes or import_module("onnx").load(item._model_path).SerializeToString(),)
    return None


def _as_aligned(tensor: Tensor) -> Any:
    """Weights that are mapped from a file start anywhere, and BLAS orders its sums by where they start."""
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    shift = tensor.data_ptr() % _ALIGNMENT // tensor.element_size()
    padded = torch.cat([tensor.new_zeros(shift), tensor.detach().as_strided([span], [1])])
    moved = padded.as_strided(tensor.shape, tensor.stride(), shift).requires_grad_(tensor.requires_grad)
    return moved.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _device(name: str) -> torch.device:
    theirs, ours = _move.get()
    return ours if name == str(theirs) else torch.device(name)


def _scripted(content: bytes) -> Any:
    return torch.jit.load(io.BytesIO(content), _move.get()[1])


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _session(content: bytes) -> Any:
    import onnx  # noqa: PLC0415 - slow to import

    from brinell.models.onnx_file import open_session  # noqa: PLC0415

    return open_session(onnx.load_from_string(content), _move.get()[1])
