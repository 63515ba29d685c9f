"""An .npz with `images` and `labels`. np.load would hold all the images in memory, so rows are streamed."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from brinell.data.arrays import as_item, label_list
from brinell.data.source import Item, Source
from brinell.errors import InputError, first_line

_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)
_MOST_VALUES_PER_IMAGE = 200_000_000
_MOST_LABEL_BYTES = 256 * 2**20


def open_npz(file: Path, labelled: bool, stack: ExitStack) -> Source:
    def damaged(error: Exception) -> InputError:
        return InputError(f"Cannot read {file} ({first_line(error)}): save plain arrays with numpy.savez.")

    try:
        archive = stack.enter_context(zipfile.ZipFile(file))
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        if "images" not in keys or (labelled and "labels" not in keys):
            raise InputError(f"{file} holds {', '.join(keys) or 'nothing'}: name its arrays images and labels.")
        stream = stack.enter_context(archive.open("images.npy"))
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        if len(shape) not in (3, 4) or dtype.kind not in "uif" or math.prod(shape[1:]) > _MOST_VALUES_PER_IMAGE:
            raise InputError(f"{file} has {dtype} images of shape {shape}: save uint8 of shape (N, H, W, C).")
        if fortran_order:
            raise InputError(f"{file} is in Fortran order: save numpy.ascontiguousarray(images).")
        if labelled and archive.getinfo("labels.npy").file_size > _MOST_LABEL_BYTES:
            raise InputError(f"{file} has over {_MOST_LABEL_BYTES >> 20} MB of labels: split it.")
        labels = label_list(npy.read_array(archive.open("labels.npy")), shape[0]) if labelled else None
    except InputError:
        raise
    except _DAMAGE as error:
        raise damaged(error) from None
    start, row_bytes = stream.tell(), math.prod(shape[1:]) * dtype.itemsize

    def read(indices: Sequence[int]) -> Iterator[Item]:
        for index in indices:
            try:
                stream.seek(start + index * row_bytes)
                row = np.frombuffer(stream.read(row_bytes), dtype).reshape(shape[1:])
            except _DAMAGE as error:
                raise damaged(error) from None
            yield as_item(row)

    return Source(str(file), shape[0], read, labels)
