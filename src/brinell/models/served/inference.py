"""The Open Inference Protocol (KServe v2) over REST, with JSON or binary tensors."""

import base64
import json
import re
from typing import Any

from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from brinell.config import Config
from brinell.errors import InputError
from brinell.models.served.address import Address
from brinell.models.served.client import Client, Question, Reply
from brinell.models.served.faults import Garbled
from brinell.models.served.tensors import TYPES, Layout, pack_strings, read_tensor
from brinell.models.served.wire import Intake, Pixels, json_body, levels, png, read_json

MODEL_PATH = re.compile(r"(?P<model>(?P<server>.*/v2)/models/[^/]+(/versions/[^/]+)?)(/infer)?/?")

_JSON_LENGTH = "Inference-Header-Content-Length"
_IMAGE_TYPES = ("FP32", "FP16", "FP64", "UINT8", "BYTES")


class _Input(BaseModel):
    name: str = "input-0"
    datatype: str = "FP32"
    shape: tuple[int, ...] | None = None


class _Metadata(BaseModel):
    inputs: list[_Input] | None = None
    """KServe's Python servers leave it empty unless the model's author fills it in."""


class InferenceWire:
    advice = "check the URL, --request-field, --input-shape and --input-type"

    def __init__(self, address: Address, config: Config, client: Client) -> None:
        if config.reply_field:
            raise InputError("A v2 reply holds tensors: choose one with --output, and leave out --reply-field.")
        self._config = config
        self._version: str | None = None
        # Behind a gateway, the URL may be anything. It is then used as it is, without metadata.
        paths = MODEL_PATH.fullmatch(address.url.path)
        self.url = address.at(f"{paths['model']}/infer") if paths else address.url
        told = config.request_field and config.input_shape and config.input_type
        (listed,) = client.ask([Question(address.at(paths["model"]), _read_inputs)]) if paths and not told else [None]
        described = _choose_input(listed or [], config.request_field, address)
        self._input, self._type = described.name, (config.input_type or described.datatype).upper()
        if self._type not in _IMAGE_TYPES:
            raise InputError(f"The input of {address.shown} is not of a type for images: give --input-type.")
        shape = config.input_shape or described.shape
        if self._type == "BYTES":
            self._file_shape = shape or (-1,)
            fixed = self._file_shape[0] if self._file_shape[0] > 0 else None
            self.intake = Intake("8-bit PNG files", eight_bit=True, batch=fixed)
        else:
            layout = self._layout = Layout.of(shape or (-1,) * 4)
            text = f"{self._type} tensors, {layout.axes.replace('NV', 'flat')}"
            self.intake = Intake(text, self._type == "UINT8", layout.batch, layout.channels, layout.size)

        # JSON has no agreed form for half precision.
        self._binary = config.protocol == "v2-binary" or (config.protocol != "v2-json" and self._type == "FP16")
        if paths and not self._binary and config.protocol != "v2-json":
            offer = Question(address.at(paths["server"]), lambda reply: b'"binary_tensor_data"' in reply.body)
            self._binary = bool(client.ask([offer])[0])
        self.name = f"the Open Inference Protocol with {'binary' if self._binary else 'JSON'} tensors"

    def body(self, pixels: Pixels) -> dict[str, Any]:
        shape, data = self._files(pixels) if self._type == "BYTES" else self._tensor(pixels)
        tensor: dict[str, Any] = {"name": self._input, "shape": shape, "datatype": self._type}
        parameters = self._config.request_extra
        if not isinstance(data, bytes):
            return json_body({"inputs": [tensor | {"data": data}]} | ({"parameters": parameters} if parameters else {}))
        tensor |= {"parameters": {"binary_data_size": len(data)}}
        head = json.dumps({"inputs": [tensor], "parameters": {**parameters, "binary_data_output": True}}).encode()
        headers = {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(head))}
        return {"content": head + data, "headers": headers}

    def _tensor(self, pixels: Pixels) -> tuple[list[int], Any]:
        values = self._layout.arrange(levels(pixels) if self._type == "UINT8" else pixels.astype(TYPES[self._type]))
        return [*values.shape], values.tobytes() if self._binary else values.ravel()

    def _files(self, pixels: Pixels) -> tuple[list[int], Any]:
        files, shape = [*map(png, pixels)], [len(pixels), *(1 for _ in self._file_shape[1:])]
        return shape, pack_strings(files) if self._binary else [base64.b64encode(file).decode() for file in files]

    def split(self, reply: Reply, count: int) -> list[Any]:
        outputs, version = _read_outputs(reply)
        self._version = self._version or version
        if version not in (None, self._version):
            fix = "name one version in the URL, and keep it deployed"
            raise Garbled(f"comes from another version of the model ({{}}): {fix}", f"{self._version}, then {version}")
        found = ", ".join(f"{name} of shape {[*values.shape]}" for name, values in outputs.items())
        if (choice := self._config.output) is not None:
            name = choice if choice in outputs else {str(at): name for at, name in enumerate(outputs)}.get(choice)
            if name is None:
                raise Garbled(f"has no output {choice} (it has {{}}): check --output", found)
            outputs = {name: outputs[name]}
        rows = {name: values.reshape(count, -1).tolist() for name, values in outputs.items() if _is_rows(values, count)}
        if not rows:
            raise Garbled(f"has no row for each of {count} images (it has {{}})", found or "no output")
        if len(rows) == 1:
            return [*next(iter(rows.values()))]
        return [dict(zip(rows, image, strict=True)) for image in zip(*rows.values(), strict=True)]


def _read_inputs(reply: Reply) -> list[_Input] | None:
    try:
        return _Metadata.model_validate(read_json(reply.body)).inputs
    except ValidationError:
        raise Garbled("is not a model's metadata ({})", reply.body.decode(errors="replace")) from None


def _choose_input(listed: list[_Input], name: str | None, address: Address) -> _Input:
    if name is None and len(listed) < 2:
        return listed[0] if listed else _Input()
    chosen = [each for each in listed if each.name == name] if listed else [_Input(name=name or "")]
    if not chosen:
        names = address.quote(", ".join(each.name for each in listed))
        raise InputError(f"The inputs of {address.shown} are {names}: name the image's with --request-field.")
    return chosen[0]


def _read_outputs(reply: Reply) -> tuple[dict[str, NDArray[Any]], str | None]:
    """Also returns the model's version, if the reply names one."""
    try:
        at = int(reply.headers.get(_JSON_LENGTH, len(reply.body)))
        head, outputs = read_json(reply.body[:at]), {}
        for output in head["outputs"]:
            size = (output.get("parameters") or {}).get("binary_data_size")
            data = output["data"] if size is None else reply.body[at : (at := at + size)]
            outputs[str(output["name"])] = read_tensor(output["datatype"], output["shape"], data)
        return outputs, head.get("model_version") or None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        raise Garbled("holds no readable tensors ({})", reply.body.decode(errors="replace")) from None


def _is_rows(values: NDArray[Any], count: int) -> bool:
    """A model without a batch axis answers one image with one row."""
    shape = (1, *values.shape) if count == 1 and values.ndim < 2 else values.shape
    return values.size > 0 and shape[:1] == (count,) and sum(side > 1 for side in shape[1:]) < 2
