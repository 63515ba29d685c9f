"""A case's pictures: lossless 8-bit PNG files without metadata, known by the hash of their pixels."""

import hashlib
import io
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from brinell.store.case_records import Shape

Pixels = NDArray[np.uint8]
"""HWC, or HW if grey."""
Item = TypeVar("Item")


def encode(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    # A photo has few repeats, so zlib's search for them triples the time and saves nothing.
    Image.fromarray(pixels).save(file, "PNG", compress_type=zlib.Z_RLE)
    return file.getvalue()


def decode(png: bytes) -> Pixels:
    return np.array(Image.open(io.BytesIO(png), formats=["PNG"]))


def pixel_hash(pixels: Pixels) -> str:
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:32]


def holds(file: Path, png: bytes) -> bool:
    return _is_plain(file) and file.stat().st_size == len(png) and file.read_bytes() == png


def read_picture(file: Path, shape: Shape) -> Pixels | None:
    """None if the file is missing, or holds anything but the pixels that it is named after."""
    if not _is_plain(file):
        return None
    with file.open("rb") as stream:
        try:
            picture = Image.open(stream, formats=["PNG"])
            pixels = np.array(picture) if (picture.height, picture.width) == shape[1:] else None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
            return None
    return pixels if pixels is not None and pixel_hash(pixels) == file.stem else None


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def ends_first(ascending: Sequence[Item]) -> list[Item]:
    """The first, the last, the second, and so on: a size limit then keeps both the easiest and the hardest."""
    return [ascending[~(turn // 2) if turn % 2 else turn // 2] for turn in range(len(ascending))]
