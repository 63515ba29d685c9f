"""An .npz with `images` and `labels`. np.load would hold all the images in memory, so rows are streamed."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from brinell.data.arrays import as_item, label_list
from brinell.data.source import Item, Source
from brinell.errors import InputError, first_line, printable

_MOST_VALUES_PER_IMAGE, _MOST_IMAGES = 200_000_000, 10_000_000
_MOST_BYTES = {"images": 2**38, "labels": 2**28}


def open_npz(file: Path, labelled: bool, stack: ExitStack) -> Source:
    with _reading(file):
        archive = stack.enter_context(zipfile.ZipFile(file))
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        if "images" not in keys or (labelled and "labels" not in keys):
            raise InputError(f"{file} holds {', '.join(keys) or 'nothing'}: name its arrays images and labels.")
        stream = stack.enter_context(archive.open("images.npy"))
        shape, fortran_order, dtype = _header(archive, "images", stream, file)
        if len(shape) not in (3, 4) or dtype.kind not in "uif":
            raise InputError(f"{file} has {dtype} images of shape {shape}: save uint8 of shape (N, H, W, C).")
        if shape[0] > _MOST_IMAGES or math.prod(shape[1:]) > _MOST_VALUES_PER_IMAGE:
            raise InputError(
                f"{file} has images of shape {shape}, over the limit of {_MOST_IMAGES:,} images with "
                f"{_MOST_VALUES_PER_IMAGE:,} values each: save fewer or smaller ones."
            )
        if fortran_order:
            raise InputError(f"{file} is in Fortran order: save numpy.ascontiguousarray(images).")
        labels = label_list(_labels(archive, file), shape[0]) if labelled else None
    start, row_bytes = stream.tell(), math.prod(shape[1:]) * dtype.itemsize

    def read(indices: Sequence[int]) -> Iterator[Item]:
        for index in indices:
            with _reading(file):
                stream.seek(start + index * row_bytes)
                row = np.frombuffer(stream.read(row_bytes), dtype).reshape(shape[1:])
            yield as_item(row)

    return Source(printable(str(file)), shape[0], read, labels)


def _labels(archive: zipfile.ZipFile, file: Path) -> Any:
    with archive.open("labels.npy") as stream:
        _header(archive, "labels", stream, file)
        stream.seek(0)
        return npy.read_array(stream)


def _header(
    archive: zipfile.ZipFile, key: str, stream: IO[bytes], file: Path
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Memory is set aside by what a header claims, so the claim is checked first."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    claimed = math.prod(shape) * dtype.itemsize
    if claimed > _MOST_BYTES[key]:
        raise InputError(f"{file} unpacks to over the limit of {_MOST_BYTES[key] >> 20:,} MB of {key}: split it.")
    if claimed > archive.getinfo(f"{key}.npy").file_size and not dtype.hasobject:
        raise ValueError(f"its {key} are cut short")
    return shape, fortran_order, dtype


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {file} ({first_line(error)}): save plain arrays with numpy.savez.") from None
