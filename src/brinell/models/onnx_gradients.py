"""An ONNX graph as differentiable torch code."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import onnx
import onnx2pytorch
import onnx_ir
import torch
from onnx_ir.passes import common
from torch import Tensor
from torch.overrides import TorchFunctionMode

_QUANTISING = {"QuantizeLinear", "DynamicQuantizeLinear"}


def is_quantised(graph: onnx.ModelProto) -> bool:
    return any(node.op_type in _QUANTISING for node in graph.graph.node)


def convert(graph: onnx.ModelProto, device: torch.device) -> Callable[[Tensor], dict[str, Tensor]]:
    tidy = onnx_ir.from_proto(graph)
    common.InlinePass()(tidy)
    common.IdentityEliminationPass()(tidy)
    for node in tidy.graph:
        # The converter refuses this attribute even when it is off.
        if node.op_type == "BatchNormalization":
            node.attributes.pop("training_mode", None)
    with warnings.catch_warnings(action="ignore"):
        module = onnx2pytorch.ConvertModel(onnx_ir.to_proto(tidy)).eval().requires_grad_(False).to(device)
    names = [output.name for output in graph.graph.output]
    mode = _Unrounded if is_quantised(graph) else nullcontext

    def run(images: Tensor) -> dict[str, Tensor]:
        with mode():
            outputs = module(images)
        return dict(zip(names, outputs if len(names) > 1 else [outputs], strict=True))

    return run


class _Unrounded(TorchFunctionMode):
    """Runs a quantised graph as the float network that it stands for: activations are not rounded."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if any(isinstance(value, Tensor) and value.requires_grad for value in args):
            if func is torch.round:
                return args[0]
            if func is Tensor.to and isinstance(args[1], torch.dtype) and not args[1].is_floating_point:
                return args[0].float()
            if func in (torch.matmul, torch.conv2d):
                args = [value.float() if isinstance(value, Tensor) else value for value in args]
        return func(*args, **(kwargs or {}))
