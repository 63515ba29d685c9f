"""What the ways of sending images have in common."""

import codecs
import io
import zlib
from dataclasses import dataclass
from typing import Any, Protocol

import httpx2
import numpy as np
import orjson
import pydantic_core
from numpy.typing import NDArray
from PIL import Image

from brinell.models.served.client import Reply
from brinell.models.served.faults import Garbled

Pixels = NDArray[Any]
"""NCHW floats, as the model is to get them."""


@dataclass(frozen=True)
class Intake:
    """What a service takes."""

    text: str
    """In words. Two ways of sending that the model cannot tell apart have the same."""
    eight_bit: bool
    batch: int | None = None
    """The images that every request must hold, if that is fixed."""
    channels: int | None = None
    size: tuple[int, int] | None = None


class Wire(Protocol):
    url: httpx2.URL
    name: str
    advice: str
    """What to check if the service turns a first request down."""
    intake: Intake

    def body(self, pixels: Pixels) -> dict[str, Any]:
        """The arguments of httpx's POST."""

    def split(self, reply: Reply, count: int) -> list[Any]:
        """Each image's part of the reply, as JSON values."""


def levels(pixels: Pixels) -> NDArray[np.uint8]:
    return np.asarray((pixels * 255).round().clip(0, 255), np.uint8)


def png(image: Pixels) -> bytes:
    """Of one CHW image."""
    values, file = levels(image).transpose(1, 2, 0), io.BytesIO()
    # On photos, this is both quicker and smaller than the lowest level of compression.
    Image.fromarray(values[..., 0] if len(image) == 1 else values).save(file, "PNG", compress_type=zlib.Z_RLE)
    return file.getvalue()


def json_body(value: Any) -> dict[str, Any]:
    # It writes an array without making a Python float of each value, and in half the digits.
    content = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    return {"content": content, "headers": {"Content-Type": "application/json"}}


def read_json(body: bytes) -> Any:
    try:
        # Unlike the standard library, it bounds the nesting.
        return pydantic_core.from_json(body.removeprefix(codecs.BOM_UTF8))
    except ValueError:
        raise Garbled("is not JSON ({})", body.decode(errors="replace")) from None
