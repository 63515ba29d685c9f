"""The tensors of the Open Inference Protocol: how images are laid out, and how outputs are read."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brinell.errors import InputError
from brinell.models.served.wire import Pixels

TYPES = {
    "BOOL": "?",
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_CHANNELS = (1, 3)
_LENGTH = struct.Struct("<I")
_LARGEST_BATCH, _LARGEST_SIDE = 4096, 4096


@dataclass(frozen=True)
class Layout:
    axes: str
    """Such as NCHW. V stands for all of an image's values in one row."""
    sides: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int]) -> "Layout":
        sides = tuple(side if side > 0 else -1 for side in shape)
        image = "HWC" if len(sides) > 2 and sides[-3] not in _CHANNELS and sides[-1] in _CHANNELS else "CHW"
        # 1,28,28 is sent alike as one grey image and as a batch of one.
        unbatched = len(sides) == 3 and sides[image.index("C")] in _CHANNELS
        layout = cls({4: f"N{image}", 3: image if unbatched else "NHW", 2: "NV"}.get(len(sides), ""), sides)
        too_large = (layout.batch or 0) > _LARGEST_BATCH or max(layout.size or [0]) > _LARGEST_SIDE
        if not layout.axes or layout.channels not in (None, *_CHANNELS) or too_large:
            raise InputError(f"An input of shape {[*sides]} holds no images: give --input-shape, such as N,3,224,224.")
        return layout

    def _fixed(self, axis: str, absent: int | None = None) -> int | None:
        side = dict(zip(self.axes, self.sides, strict=False)).get(axis, absent)
        return None if side == -1 else side

    @property
    def batch(self) -> int | None:
        return self._fixed("N", absent=1)

    @property
    def channels(self) -> int | None:
        return self._fixed("C", absent=1 if "H" in self.axes else None)

    @property
    def size(self) -> tuple[int, int] | None:
        height, width = self._fixed("H"), self._fixed("W")
        return (height, width) if height and width else None

    def arrange(self, pixels: Pixels) -> Pixels:
        if self.axes == "NV":
            return pixels.reshape(len(pixels), -1)
        missing = [axis for axis in "NCHW" if axis not in self.axes]
        ordered = pixels.transpose(["NCHW".index(axis) for axis in (*missing, *self.axes)])
        return ordered.reshape(ordered.shape[len(missing) :])


def pack_strings(items: Sequence[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(item)) + item for item in items)


def read_tensor(datatype: str, shape: Sequence[int], data: Any) -> NDArray[Any]:
    """From raw bytes, or from JSON's flat or nested lists. Raises ValueError or TypeError where they do not fit."""
    if datatype == "BYTES":
        values = np.array(_unpack_strings(data) if isinstance(data, bytes) else data, dtype=object)
    elif isinstance(data, bytes):
        values = np.frombuffer(data, TYPES[datatype])
    else:
        values = np.array(data)
        values = values.astype(float if datatype.startswith("FP") else int, casting="same_kind")
    if values.size != math.prod(shape):
        raise ValueError(f"{values.size} values for shape {shape}")
    return values.reshape(shape)


def _unpack_strings(data: bytes) -> list[str]:
    items, at = [], 0
    while at < len(data):
        start = at + _LENGTH.size
        at = start + int.from_bytes(data[at:start], "little")
        if at > len(data):
            raise ValueError("a string is cut short")
        items.append(data[start:at].decode())
    return items
