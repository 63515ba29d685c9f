"""ONNX files. onnxruntime gives every verdict; a converted graph only gives gradients."""

import ast
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch import Tensor

from brinell.errors import InputError, first_line
from brinell.models.network import Network, RawForward
from brinell.models.onnx_float import is_quantised
from brinell.models.onnx_front import notes_of
from brinell.models.onnx_gradients import convert
from brinell.models.onnx_layers import OnnxLayers

Outputs = dict[str, Tensor]

_INPUT_TYPES = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.FLOAT16: torch.float16,
    onnx.TensorProto.DOUBLE: torch.float64,
    onnx.TensorProto.UINT8: torch.uint8,
}
_SQUASHES = ("Softmax", "LogSoftmax", "Sigmoid")
_CLASS_KEYS = ("names", "classes", "labels", "class_names")


@dataclass(frozen=True)
class _Input:
    name: str
    dtype: torch.dtype
    batch: int | None
    channels: int | None
    size: tuple[int, int] | None
    channels_last: bool

    def arrange(self, images: Tensor) -> Tensor:
        """Bring images to the graph's layout and range. 8-bit values stay floats, to keep gradients."""
        images = images.permute(0, 2, 3, 1) if self.channels_last else images
        return images.float() * 255 if self.dtype == torch.uint8 else images.to(self.dtype)


def load_onnx(file: Path, device: torch.device) -> Network:
    if not file.is_file():
        raise InputError(f"The model file {file} does not exist: check the path.")
    try:
        graph = onnx.load(file, format="protobuf")
        # With external weights loaded, this covers the .onnx.data file too.
        digest = hashlib.sha256(graph.SerializeToString()).digest()
        stripped = _strip_squash(graph)
        session = open_session(graph, device)
    except Exception as error:
        raise InputError(
            f"Cannot load {file} ({first_line(error)}): export it again, under 2 GB, with any .data file beside it."
        ) from error
    shape = _read_input(graph, file)
    names = [output.name for output in graph.graph.output]
    # Dynamic quantisation takes its scale from the whole batch, so a verdict needs a batch of one.
    alone = any(node.op_type == "DynamicQuantizeLinear" for node in graph.graph.node)
    layers = OnnxLayers(session, partial(_stripped_graph, file), partial(open_session, device=device))

    def run(images: Tensor) -> Outputs:
        values = shape.arrange(images.detach())
        values = values.round().clamp(0, 255).byte() if shape.dtype == torch.uint8 else values
        results = layers.run({shape.name: values.cpu().contiguous().numpy()})
        return {n: torch.from_numpy(r) for n, r in zip(names, results, strict=True) if hasattr(r, "shape")}

    network = Network(
        file.name,
        _in_fixed_batches(run, shape.batch or (1 if alone else None)),
        device,
        copies=[],
        source=[digest],
        size=shape.size,
        channels=shape.channels,
        classes=_class_names(graph),
        notes=notes_of(graph),
        stripped=stripped,
        eight_bit=shape.dtype == torch.uint8,
        quantised=is_quantised(graph),
        layers=layers,
    )
    try:
        network.copies = _copies(convert(graph, device), shape)
    except Exception as error:
        network.no_copy_reason = f"the graph could not be converted to torch ({first_line(error)})"
    return network


def _stripped_graph(file: Path) -> onnx.ModelProto:
    graph = onnx.load(file, format="protobuf")
    _strip_squash(graph)
    return graph


def open_session(graph: onnx.ModelProto, device: torch.device) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    # Spinning threads would take the cores from torch between confirmations.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A plan for every batch size ever seen would make memory grow.
    options.enable_mem_pattern = False
    providers: list[object] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
    return onnxruntime.InferenceSession(graph.SerializeToString(), options, providers=providers)


def _read_input(graph: onnx.ModelProto, file: Path) -> _Input:
    constants = {tensor.name for tensor in graph.graph.initializer}
    inputs = [value for value in graph.graph.input if value.name not in constants]
    tensor = inputs[0].type.tensor_type if len(inputs) == 1 else None
    if tensor is None or len(tensor.shape.dim) != 4 or tensor.elem_type not in _INPUT_TYPES:
        raise InputError(f"{file} does not take one batch of images: export it with one 4-D float or uint8 input.")
    batch, *rest = (dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    channels_last = rest[0] not in (1, 3) and rest[2] in (1, 3)
    channels, height, width = (rest[2], rest[0], rest[1]) if channels_last else rest
    size = (height, width) if height and width else None
    return _Input(inputs[0].name, _INPUT_TYPES[tensor.elem_type], batch, channels, size, channels_last)


def _strip_squash(graph: onnx.ModelProto) -> str | None:
    """Take off a last softmax or sigmoid. It changes no verdict, and it hides large margins."""
    if len(graph.graph.output) != 1:
        return None
    producers = {name: node for node in graph.graph.node for name in node.output}
    node = producers.get(graph.graph.output[0].name)
    while node is not None and node.op_type in ("Identity", "Squeeze", "Flatten", "Reshape"):
        node = producers.get(node.input[0])
    if node is None or node.op_type not in _SQUASHES:
        return None
    squash, node.op_type = node.op_type, "Identity"
    del node.attribute[:]
    return str(squash)


def _class_names(graph: onnx.ModelProto) -> tuple[str, ...] | None:
    """Exporters store names as a list, or as a mapping from index to name."""
    for entry in graph.metadata_props:
        if entry.key.lower() in _CLASS_KEYS:
            try:
                names = ast.literal_eval(entry.value)
                if isinstance(names, dict):
                    names = [names[key] for key in sorted(names, key=int)]
            except (ValueError, SyntaxError):
                names = entry.value.split(",")
            if isinstance(names, list | tuple) and len(names) > 1:
                return tuple(str(name).strip() for name in names)
    return None


def _copies(converted: Callable[[Tensor], Outputs], shape: _Input) -> list[RawForward]:
    """A graph with a fixed batch size may still take any, or may be vectorised over single images."""

    def run(images: Tensor) -> Outputs:
        return converted(shape.arrange(images))

    def single(image: Tensor) -> Outputs:
        return {name: value[0] for name, value in run(image[None]).items()}

    if not shape.batch:
        return [run]
    return [run, torch.vmap(single), _in_fixed_batches(run, shape.batch)]


def _in_fixed_batches(run: Callable[[Tensor], Outputs], size: int | None) -> RawForward:
    if size is None:
        return run

    def padded(images: Tensor) -> Outputs:
        filled = torch.cat([images, images[-1:].expand(-len(images) % size, -1, -1, -1)])
        parts = [run(part) for part in filled.split(size)]
        return {name: torch.cat([part[name].reshape(size, -1) for part in parts])[: len(images)] for name in parts[0]}

    # Certification traces it with just this many images.
    padded.batch = size  # type: ignore[attr-defined]
    return padded
