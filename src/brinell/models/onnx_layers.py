"""Watch an ONNX graph for what goes into one of its nodes, by running it with that value as an extra output."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime import InferenceSession
from torch import Tensor

from brinell.models.layers import LAST_LAYERS, Layer, Watch, as_matrix, no_such_layer

_LINEAR = ("Gemm", "MatMul", "Conv")
Run = Callable[[dict[str, Any]], list[Any]]


class OnnxLayers:
    def __init__(
        self,
        session: InferenceSession,
        read_graph: Callable[[], onnx.ModelProto],
        open_session: Callable[[onnx.ModelProto], InferenceSession],
    ) -> None:
        """The graph is read again when it is needed, as most runs watch nothing."""
        self._read_graph, self._open_session = read_graph, open_session
        self.run: Run = lambda feed: session.run(None, feed)
        """Gives the graph's own outputs, whether it is being watched or not."""

    def last_linear(self) -> Iterator[Watch]:
        graph = self._read_graph()
        nodes = [node for node in graph.graph.node if node.op_type in _LINEAR]
        return (self._watch(graph, node, node.name or node.input[0], node.input) for node in nodes[::-1][:LAST_LAYERS])

    def named(self, name: str) -> Watch:
        """A node, or the value that goes into one."""
        graph = self._read_graph()
        nodes = [node for node in graph.graph.node if node.input]
        for node in nodes:
            if name == node.name or name in node.input:
                return self._watch(graph, node, name, [node.input[0] if name == node.name else name])
        raise no_such_layer(name, [node.name or node.input[0] for node in nodes])

    def _watch(self, graph: onnx.ModelProto, node: onnx.NodeProto, name: str, operands: Iterable[str]) -> Watch:
        operands = [*filter(None, operands)]
        stored = {
            tensor.name: torch.tensor(numpy_helper.to_array(tensor))
            for tensor in graph.graph.initializer
            if tensor.name in operands
        }
        own = [output.name for output in graph.graph.output]
        wanted = [*dict.fromkeys([*own, *(operand for operand in operands if operand not in stored)])]
        graph.graph.output.extend(onnx.ValueInfoProto(name=value) for value in wanted[len(own) :])
        session, transposed = self._open_session(graph), _is_transposed(node)
        del graph.graph.output[len(own) :]

        @contextmanager
        def watch() -> Iterator[list[Layer]]:
            seen: list[Layer] = []

            def run(feed: dict[str, Any]) -> list[Any]:
                results = dict(zip(wanted, session.run(wanted, feed), strict=True))
                values = [stored[key] if key in stored else torch.from_numpy(results[key]) for key in operands]
                seen.append(_layer(name, values, transposed))
                return [results[output] for output in own]

            usual, self.run = self.run, run
            try:
                yield seen
            finally:
                self.run = usual

        return watch


def _is_transposed(node: onnx.NodeProto) -> bool:
    """Whether the weight has one column per output."""
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return node.op_type != "Conv" and not settings.get("transB")


def _layer(name: str, values: list[Tensor], transposed: bool) -> Layer:
    weight = as_matrix(values[1]) if len(values) > 1 else None
    if weight is None:
        return Layer(name, values[0])
    return Layer(name, values[0], weight.T if transposed else weight, values[2] if len(values) > 2 else None)
