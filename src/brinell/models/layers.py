"""Watch torch code for what goes into one of its layers."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn
from torch.jit import ScriptModule

from brinell.errors import InputError, some
from brinell.models.calls import Call, is_scripted, tensors_in, watching

LAST_LAYERS = 4
"""How far from the end the layer that makes the logits is looked for: a model may have other heads."""


class Layer(NamedTuple):
    """One call of a layer."""

    name: str
    inputs: Tensor
    weight: Tensor | None = None
    """One row per output, if the layer is linear."""
    bias: Tensor | None = None


Watch = Callable[[], AbstractContextManager[list[Layer]]]
"""Around a forward pass. Once the block has ended, the list holds the calls of one layer."""


class Layers(Protocol):
    def last_linear(self) -> Iterator[Watch]:
        """For linear layers and 1x1 convolutions, the last one first."""

    def named(self, name: str) -> Watch:
        """Raises InputError where there is no such layer."""


def no_such_layer(name: str, known: Sequence[str]) -> InputError:
    fix = f"use a name such as {some(known[::-1])}" if known else "leave it out, as no layer here has a name"
    return InputError(f"--features {name} is not a layer of the model: {fix}.")


def as_matrix(weight: Tensor) -> Tensor | None:
    """The weight of a linear layer or of a 1x1 convolution, else None."""
    return weight.flatten(1) if weight.ndim >= 2 and weight.shape[2:].numel() == 1 else None


class TorchLayers:
    def __init__(self, modules: Sequence[nn.Module]) -> None:
        parts = [entry for module in modules for entry in module.named_modules()]
        self._scripted = is_scripted(modules)
        # TorchScript runs no hooks.
        self._parts = {name: part for name, part in parts if name and not isinstance(part, ScriptModule)}
        self._owners = {id(weight): name for name, part in parts for weight in part.parameters(recurse=False)}

    def last_linear(self) -> Iterator[Watch]:
        return (partial(self._watch_linear, back) for back in range(1, LAST_LAYERS + 1))

    def named(self, name: str) -> Watch:
        if name not in self._parts:
            raise no_such_layer(name, [*self._parts])
        return partial(self._watch_module, name)

    @contextmanager
    def _watch_module(self, name: str) -> Iterator[list[Layer]]:
        seen: list[Layer] = []

        def note(_module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            # The layer may write to its input. Of several calls, the last is the nearest to the logits.
            seen[:] = [Layer(name, inputs.clone()) for inputs in [*tensors_in((*args, *kwargs.values()))][:1]]

        with self._parts[name].register_forward_pre_hook(note, with_kwargs=True):
            yield seen

    @contextmanager
    def _watch_linear(self, back: int) -> Iterator[list[Layer]]:
        seen: list[Layer] = []
        calls = deque[Call](maxlen=back)
        with watching(lambda call, _: calls.append(call) if _as_linear(call) else None, scripted=self._scripted):
            yield seen
        if len(calls) == back and (layer := _as_linear(call := calls[0])):
            names = [self._owners.get(id(tensor)) for tensor in call.tensors]
            seen.append(layer._replace(name=next(filter(None, names), layer.name)))


def _as_linear(call: Call) -> Layer | None:
    name, tensors = "the layer that makes the logits", call.tensors
    if call.layer_input is None or len(tensors) < 2:
        return None
    if call.name in ("addmm", "mm", "matmul"):
        inputs, weight = tensors[-2:]
        bias = tensors[0] if call.name == "addmm" else None
        return Layer(name, inputs, weight.reshape(len(weight), -1).T, bias) if weight.ndim <= 2 else None
    matrix = as_matrix(tensors[1]) if call.name in ("linear", "conv1d", "conv2d", "convolution") else None
    return None if matrix is None else Layer(name, tensors[0], matrix, tensors[2] if len(tensors) > 2 else None)
