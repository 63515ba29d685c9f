"""Endpoints that take an image file, in the body, in a form or as base64, and return JSON."""

import base64
import json
from typing import Any

from brinell.config import Config
from brinell.errors import InputError
from brinell.models.served.address import Address
from brinell.models.served.answers import split_by_image
from brinell.models.served.client import Reply
from brinell.models.served.faults import Garbled
from brinell.models.served.wire import Intake, Pixels, json_body, png, read_json

_LIST = "[]"
_NAMES = {"file": "a POST of the bare file", "multipart": "a form upload", "base64": "base64 in JSON"}


class PlainWire:
    advice = "check the URL, --protocol and --request-field"

    def __init__(self, address: Address, config: Config) -> None:
        self._config, self._protocol = config, config.protocol or "file"
        self._field = config.request_field or ("image" if self._protocol == "base64" else "file")
        if self._protocol == "file" and (config.request_field or config.request_extra):
            raise InputError("A file sent as the body has no fields: add --protocol multipart or --protocol base64.")
        if config.input_shape or config.input_type or config.output:
            raise InputError(
                "--input-shape, --input-type and --output describe v2 tensors: use --size and --reply-field here."
            )
        self._path = self._field.split(".")
        if self._protocol == "base64" and (self._field.count(_LIST) > 1 or "" in self._path):
            raise InputError(f"--request-field cannot be {self._field!r}: give a path such as instances[].b64.")
        self._takes_lists = self._protocol == "base64" and any(step.endswith(_LIST) for step in self._path)
        self.url, self.name = address.url, _NAMES[self._protocol]
        self.intake = Intake("8-bit PNG files", eight_bit=True, batch=None if self._takes_lists else 1)

    def body(self, pixels: Pixels) -> dict[str, Any]:
        files, extra = [*map(png, pixels)], self._config.request_extra
        if self._protocol == "file":
            return {"content": files[0], "headers": {"Content-Type": "image/png"}}
        if self._protocol == "multipart":
            fields = {name: value if isinstance(value, str) else json.dumps(value) for name, value in extra.items()}
            return {"files": {self._field: ("image.png", files[0], "image/png")}, "data": fields}
        return json_body(_nest(self._path, [base64.b64encode(file).decode() for file in files], extra))

    def split(self, reply: Reply, count: int) -> list[Any]:
        value = _follow(read_json(reply.body), self._config.reply_field)
        return split_by_image(value, count) if self._takes_lists else [value]


def _nest(path: list[str], images: list[str], beside: Any) -> Any:
    """Put the images at the path, among the further fields that are `beside` them."""
    if not path:
        return images[0]
    key, beside = path[0].removesuffix(_LIST), beside if isinstance(beside, dict) else {}
    if not path[0].endswith(_LIST):
        return beside | {key: _nest(path[1:], images, beside.get(key))}
    items = [_nest(path[1:], [image], beside.get(key)) for image in images]
    return beside | {key: items} if key else items


def _follow(reply: Any, path: str | None) -> Any:
    def step_into(value: Any, steps: list[str]) -> Any:
        if not steps:
            return value
        if isinstance(value, dict) and steps[0] in value:
            return step_into(value[steps[0]], steps[1:])
        if isinstance(value, list) and not steps[0].isdecimal():
            return [step_into(item, steps) for item in value]
        if isinstance(value, list) and int(steps[0]) < len(value):
            return step_into(value[int(steps[0])], steps[1:])
        raise Garbled(f"has no field {path} ({{}}): check --reply-field", json.dumps(reply))

    return step_into(reply, [step for step in (path or "").replace("[", ".").replace("]", "").split(".") if step])
