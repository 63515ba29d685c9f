"""An int8 ONNX graph as the float network that it stands for.

The weights keep their quantised values. Activations keep their clipping, but are not rounded.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.overrides import TorchFunctionMode

_QUANTISING = {"QuantizeLinear", "DynamicQuantizeLinear"}
_CONVERTING = {"QuantizeLinear", "DequantizeLinear"}
_INTEGER_OPERATOR = re.compile("^QLinear|^QGemm|Integer")
# Attributes of the fused operators that their float forms lack.
_FUSED_ONLY = {"channels_last", "opset"}


def is_quantised(graph: onnx.ModelProto) -> bool:
    """Whether the weights are integers too. In a float network, a quantising step is just a rounding."""
    nodes = graph.graph.node
    constants = {tensor.name for tensor in graph.graph.initializer}
    constants |= {node.output[0] for node in nodes if node.op_type == "Constant"}
    integer_weights = any(
        node.input[0] in constants if node.op_type in _CONVERTING else _INTEGER_OPERATOR.search(node.op_type)
        for node in nodes
    )
    return integer_weights and any(node.op_type in _QUANTISING for node in nodes)


def with_float_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Split fused integer operators, and turn dequantised weights into plain ones."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    del graph.node[:]
    for node in (part for fused in _without_dynamic(model.graph.node, constants) for part in _split(fused, constants)):
        if node.op_type == "DequantizeLinear" and all(name in constants for name in node.input):
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            weights = _dequantise(axis, *(constants[name] for name in node.input))
            graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
        else:
            graph.node.append(node)
    return result


def _without_dynamic(nodes: Iterable[onnx.NodeProto], constants: dict[str, Any]) -> Iterator[onnx.NodeProto]:
    """A dynamic scale clips nothing, so without rounding it may as well be 1, and the layer behind it a float one."""
    unscaled = set()
    for node in nodes:
        if node.op_type == "DynamicQuantizeLinear":
            values, scale, zero = node.output
            unscaled.add(values)
            yield helper.make_node("Identity", node.input, [values])
            yield helper.make_node("Constant", [], [scale], value=numpy_helper.from_array(np.ones((), np.float32)))
            yield helper.make_node("Constant", [], [zero], value=numpy_helper.from_array(np.zeros((), np.uint8)))
        elif node.op_type.endswith("Integer") and node.input[0] in unscaled and node.input[1] in constants:
            name, operator = node.output[0], node.op_type.removesuffix("Integer")
            constants[f"{name}/one"] = np.ones((), np.float32)
            stored = [node.input[1], f"{name}/one", *filter(None, node.input[3:])]
            yield helper.make_node("DequantizeLinear", stored, [f"{name}/weight"], axis=0 if operator == "Conv" else -1)
            layer = helper.make_node(operator, [node.input[0], f"{name}/weight"], [name])
            layer.attribute.extend(node.attribute)
            yield layer
        else:
            yield node


def _dequantise(axis: int, values: Any, scale: Any, zero: Any = 0) -> Any:
    along = [-1 if index == axis % values.ndim else 1 for index in range(values.ndim)]
    return np.asarray((values.astype(np.float64) - np.reshape(zero, along)) * scale.reshape(along), scale.dtype)


def _split(node: onnx.NodeProto, constants: dict[str, Any]) -> list[onnx.NodeProto]:
    """A fused operator takes (values, scale, zero point) per operand, and a scale and zero point for its result."""
    if not node.op_type.startswith("QLinear") and node.op_type != "QGemm":
        return [node]
    operator = node.op_type.removeprefix("QLinear").removeprefix("Q")
    name, inputs, bias = node.output[0], [*node.input], ""
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute if a.name not in _FUSED_ONLY}
    if operator == "Concat":
        operands, result = inputs[2:], inputs[:2]
    elif operator == "Gemm":
        operands, bias, result = inputs[:6], "".join(inputs[6:7]), inputs[7:]
    elif operator == "Conv":
        operands, result, bias = inputs[:6], inputs[6:8], "".join(inputs[8:])
    else:
        operands, result = inputs[:-2], inputs[-2:]
    triples = [operands[start : start + 3] for start in range(0, len(operands), 3)]
    if bias:
        constants[f"{name}/bias_scale"] = constants[operands[1]] * constants[operands[4]]
        triples.append([bias, f"{name}/bias_scale"])
    axis = 0 if operator == "Conv" or attributes.get("transB") else -1
    floats = [f"{name}/operand{index}" for index in range(len(triples))]
    nodes = [
        helper.make_node("DequantizeLinear", triple, [value], axis=axis)
        for triple, value in zip(triples, floats, strict=True)
    ]
    nodes.append(helper.make_node(operator, floats, [f"{name}/float" if result else name], **attributes))
    return [*nodes, helper.make_node("QuantizeLinear", [f"{name}/float", *result], [name])] if result else nodes


class Unrounded(TorchFunctionMode):
    """While active, a converted graph skips the rounding of whatever carries a gradient."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if any(isinstance(value, Tensor) and value.requires_grad for value in args):
            if func is torch.round:
                return args[0]
            if func is Tensor.to and isinstance(args[1], torch.dtype) and not args[1].is_floating_point:
                return args[0].float()
            if func in (torch.matmul, torch.conv2d):
                args = [value.float() if isinstance(value, Tensor) else value for value in args]
        return func(*args, **(kwargs or {}))
