"""Train the torch copy of an ONNX graph, and put the new weights back: the file keeps its inputs and outputs."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor, nn

from brinell.errors import InputError
from brinell.evaluation.setup import Setup
from brinell.models.isolation import isolated
from brinell.models.network import Network, RawForward
from brinell.training.export import agrees
from brinell.training.learner import Learner

_OTHER_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


def onnx_learner(setup: Setup, file: Path, probe: Tensor, *, group_norm: bool) -> Learner:
    """BatchNorm keeps its statistics, as it must where the exporter folded it into the weights."""
    network, graph = setup.network, onnx.load(file, format="protobuf")
    if network.quantised:
        raise InputError(f"{network.name} is int8, which cannot be trained: harden the float model, and quantise that.")
    if group_norm:
        raise InputError("An ONNX graph keeps its layers: leave out --group-norm, or harden the torch model.")
    if any(stored.data_type in _OTHER_FLOATS and len(stored.dims) > 1 for _, stored in _stored(graph)):
        raise InputError(f"{network.name} does not hold float32 weights: export it in float32, and harden that.")
    expected = setup.prepared.model.logits(probe)
    for raw in network.copies or []:
        # A copy of a graph with a fixed batch size may fail on any other.
        with suppress(Exception):
            module = _module_of(raw, network, probe)
            learner = Learner.of(setup, module, raw, _free_weights(module, graph), has_modes=False)
            if learner.tensors and agrees(learner.model.logits(probe), expected):
                return learner
    reason = network.no_copy_reason or "no torch copy of the graph has weights and agrees with onnxruntime"
    raise InputError(f"{network.name} cannot be trained, as {reason}: harden the model that it was exported from.")


def trained_graph(file: Path, learner: Learner, setup: Setup) -> onnx.ModelProto:
    graph = onnx.load(file, format="protobuf")
    for name, stored in _stored(graph):
        if name in learner.tensors:
            stored.CopyFrom(numpy_helper.from_array(learner.tensors[name].detach().cpu().numpy(), stored.name))
    if setup.network.mean or setup.network.std:
        _normalise_input(graph.graph, setup.network, setup.record.input[0])
    return graph


def _module_of(raw: RawForward, network: Network, probe: Tensor) -> nn.Module:
    with isolated(Network(network.name, raw, network.device)) as modules:
        raw(probe)
    return modules[0]


def _stored(graph: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.graph.initializer)
    for node in graph.graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            yield node.output[0], node.attribute[0].t


def _free_weights(module: nn.Module, graph: onnx.ModelProto) -> dict[str, Tensor]:
    """Unfreeze each parameter that has a place of its own in the graph. The converter keeps no names, only values."""
    places, claims = defaultdict(list), defaultdict(list)
    for name, stored in _stored(graph):
        if stored.data_type == onnx.TensorProto.FLOAT:
            places[_mark(numpy_helper.to_array(stored))].append(name)
    for parameter in module.parameters():
        # Linear layers are stored either way round. A view follows its parameter's changes.
        for view in [parameter.detach(), *([parameter.detach().T] if parameter.ndim == 2 else [])]:
            if (mark := _mark(view.cpu().numpy())) in places:
                claims[mark].append((parameter, view))
                break
    free = {places[mark][0]: found[0] for mark, found in claims.items() if len(found) == len(places[mark]) == 1}
    for parameter, _ in free.values():
        parameter.requires_grad_()
    return {name: view for name, (_, view) in free.items()}


def _mark(values: Any) -> tuple[tuple[int, ...], bytes]:
    return values.shape, hashlib.sha256(values.tobytes()).digest()


def _normalise_input(graph: onnx.GraphProto, network: Network, channels: int) -> None:
    constants = {tensor.name for tensor in graph.initializer}
    (given,) = (value for value in graph.input if value.name not in constants)
    sides = [dim.dim_value for dim in given.type.tensor_type.shape.dim]
    shape = (-1,) if sides[1] != channels == sides[3] else (-1, 1, 1)
    mean, std, centred, normalised = (f"{given.name}/{part}" for part in ("mean", "std", "centred", "normalised"))
    for name, values in ((mean, network.mean or (0,)), (std, network.std or (1,))):
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32).reshape(shape), name))
    for node in graph.node:
        node.input[:] = [normalised if name == given.name else name for name in node.input]
    graph.node.insert(0, helper.make_node("Div", [centred, std], [normalised]))
    graph.node.insert(0, helper.make_node("Sub", [given.name, mean], [centred]))
