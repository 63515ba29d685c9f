"""Watch one call of a model, operator by operator, and write it on a tape."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from brinell.certification.rules import RULES, Call
from brinell.certification.tape import NoRuleError, Tape, address

_EXACT_ENOUGH = (torch.float32, torch.float64)
_SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full", "new_empty"}
_WAYS_OUT = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "untyped_storage", "storage", "__reduce_ex__"}


class Tracer(TorchDispatchMode):
    def __init__(self, images: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = Tape(len(images))
        self.tape.write(images, self.tape.add_unknown("", "", [], images))
        self.faults: list[str] = []
        """Why no graph can stand for this model. Raising would let the model catch it."""
        self._guarding = self._busy = False
        self._stack: list[nn.Module] = []
        self._paths: dict[nn.Module, str] = {}

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """While the model's own code runs, it must not look at values or draw random numbers."""
        thread, hooks = threading.get_ident(), nn.modules.module

        def enter(module: nn.Module, _inputs: Any) -> None:
            if threading.get_ident() == thread:
                if module not in self._paths:
                    self._paths |= {part: path for path, part in module.named_modules()}
                self._stack.append(module)

        def leave(module: nn.Module, _inputs: Any, _output: Any) -> None:
            if self._stack and self._stack[-1] is module:
                self._stack.pop()

        self._guarding = True
        with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave), _Exits(self):
            yield
        self._guarding = False

    def fault(self, text: str) -> None:
        if self._guarding and not self._busy:
            self.faults.append(text + (f" in {self._place}" if self._place else ""))

    @property
    def _place(self) -> str:
        if not self._stack:
            return ""
        path, kind = self._paths[self._stack[-1]], type(self._stack[-1]).__name__
        return f"{path} ({kind})" if path else kind

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_")
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
            self.fault(f"it draws random numbers ({name})")
        self._busy = True
        try:
            result, looked = self._record(name, func, args, kwargs or {})
        finally:
            self._busy = False
        if looked:
            self.fault("its control flow depends on the image")
        return result

    def _record(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, bool]:
        """Run the operator. Also tell whether it gave Python something that depends on the image."""
        tape, schema = self.tape, func._schema.arguments
        given = {argument.name: argument.default_value for argument in schema}
        given |= dict(zip(given, args, strict=False)) | kwargs
        live = [value for value in tree_leaves(given) if tape.is_live(value)]
        written = [given[argument.name] for argument in schema if argument.alias_info and argument.alias_info.is_write]
        if name in _SHAPE_ONLY or torch.Tag.inplace_view in func.tags or (live and (func.is_view or "_view" in name)):
            return func(*args, **kwargs), False
        if not live:
            result = func(*args, **kwargs)
            for tensor in tree_leaves(written):
                tape.changed(tensor)
            if not written:
                tape.remember(func, args, kwargs, result)
            return result, False

        sources, problem = [step for value in live for step in tape.writers(value)], name.strip("_")
        steps = None
        try:
            steps = {id(value): tape.read(value) for value in live}
            sources = [*steps.values()]
        except NoRuleError as error:
            problem = str(error)
        result = func(*args, **kwargs)
        leaves = [leaf for leaf in tree_leaves((result, written)) if leaf is not None]
        outputs = [*{id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.numel()}.values()]
        if outputs and steps is not None and name in RULES:
            try:
                if outputs[0].dtype not in _EXACT_ENOUGH:
                    raise NoRuleError(f"arithmetic in {str(outputs[0].dtype).removeprefix('torch.')}")
                step = RULES[name](Call(tape, func, given, steps, outputs[0]))
                tape.write(outputs.pop(0), step)
            except NoRuleError as error:
                problem = str(error)
        # An output in the memory of an operand that was not written to is a view of it.
        unwritten = {address(value) for value in tree_leaves(given) if isinstance(value, Tensor)} - {
            address(value) for value in tree_leaves(written)
        }
        for output in outputs:
            if address(output) not in unwritten:
                tape.write(output, tape.add_unknown(problem, self._place, sources, output))
        shaped_by_values = torch.Tag.dynamic_output_shape in func.tags and (name != "index" or len(live) > 1)
        return result, shaped_by_values or not all(isinstance(leaf, Tensor) for leaf in leaves)


class _Exits(TorchFunctionMode):
    """Sees values leave torch, which no operator shows."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, live = getattr(func, "__name__", ""), True
        if name in _WAYS_OUT and not self._tracer._busy:
            # A tensor inside vmap has no memory to ask about, and is live.
            with suppress(RuntimeError):
                live = self._tracer.tape.is_live(args[0])
            if live:
                self._tracer.fault(f"it takes values out of torch ({name.strip('_')})")
        return func(*args, **(kwargs or {}))
