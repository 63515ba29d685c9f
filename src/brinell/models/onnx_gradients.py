"""An ONNX graph as differentiable torch code."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext

import onnx
import onnx2pytorch
import onnx_ir
import torch
from onnx_ir.passes import common
from torch import Tensor

from brinell.models.onnx_float import Unrounded, is_quantised, with_float_weights


class _Consumers(dict[str, set[str]]):
    """The converted module deep-copies this table on every call, which can take longer than a small batch."""

    def __deepcopy__(self, _memo: object) -> dict[str, set[str]]:
        return {name: set(consumers) for name, consumers in self.items()}


def convert(graph: onnx.ModelProto, device: torch.device) -> Callable[[Tensor], dict[str, Tensor]]:
    tidy = onnx_ir.from_proto(with_float_weights(graph) if is_quantised(graph) else graph)
    common.InlinePass()(tidy)
    # The converter builds its layers from initialisers only.
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(tidy)
    common.IdentityEliminationPass()(tidy)
    for node in tidy.graph:
        # The converter refuses this attribute even when it is off.
        if node.op_type == "BatchNormalization":
            node.attributes.pop("training_mode", None)
    with warnings.catch_warnings(action="ignore"):
        module = onnx2pytorch.ConvertModel(onnx_ir.to_proto(tidy)).eval().requires_grad_(False).to(device)
    module.needed_by = _Consumers(module.needed_by)
    names = [output.name for output in graph.graph.output]
    mode = Unrounded if is_quantised(graph) else nullcontext

    def run(images: Tensor) -> dict[str, Tensor]:
        # torch remarks on how the converter slices, which is nothing that a user can change.
        with mode(), warnings.catch_warnings(action="ignore"):
            outputs = module(images)
        return dict(zip(names, outputs if len(names) > 1 else [outputs], strict=True))

    return run
