"""Image files, decoded as a viewer shows them."""

import hashlib
import io
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from brinell.data.source import Item
from brinell.errors import InputError, first_line, some

pi_heif.register_heif_opener()
Image.init()

_FORMATS: list[str] = [
    name
    for name in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
    if name in Image.OPEN
]
_SUFFIXES = tuple(suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS)
# Decoded photos are large, so only a few are in memory at once.
_AT_ONCE = 4
_MOST_BYTES = 2**30
_MOST_NAMED = 100
_OVERSHOOT = 0.25
"""Resampling leaves floats beyond black and white, by up to this share."""


class DamagedImagesError(InputError):
    pass


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def plain(picture: Image.Image) -> Image.Image:
    """8-bit grey or RGB, with any transparency on white."""
    picture = _eight_bit(picture) if picture.mode.startswith(("I", "F")) else picture
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Pixels of 32 bits do not say what white is, so it is the first usual value that holds them."""
    deep = np.asarray(picture)
    whites = {"F": (1, 255, 65535), "I": (255, 65535) if picture.format != "PPM" else (65535,)}
    low, high = float(deep.min()), float(deep.max())
    overshoot = _OVERSHOOT if picture.mode == "F" else 0
    for white in whites.get(picture.mode, (65535,)):
        if -overshoot * high <= low and high <= (1 + overshoot) * white:
            levels = np.rint(deep.clip(0, white) / np.float32(white / 255)).astype(np.uint8)
            levels[deep == picture.info.get("transparency")] = 255
            return Image.fromarray(levels)
    raise InputError(f"Pixels range from {low:g} to {high:g}: save the image with 8 or 16 bits.")


def read_files(files: Sequence[Path]) -> Iterator[Item]:
    """At a damaged file, look through the rest, and fail with the names of all that are."""
    damaged: list[str] = []
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for start in range(0, len(files), _AT_ONCE):
            # Pillow warns of odd metadata and of large images; it refuses those past its limit.
            with warnings.catch_warnings(action="ignore"):
                results = list(pool.map(_read_file, files[start : start + _AT_ONCE]))
            damaged += [result for result in results if isinstance(result, str)]
            yield from (result for result in results if isinstance(result, Item) and not damaged)
    if damaged:
        raise DamagedImagesError(f"Cannot read {some(damaged, _MOST_NAMED)}: repair or remove each.")


def _read_file(file: Path) -> Item | str:
    try:
        if file.stat().st_size > _MOST_BYTES:
            return f"{file} (over the limit of {_MOST_BYTES >> 30} GB)"
        content = file.read_bytes()
        picture = Image.open(io.BytesIO(content), formats=_FORMATS)
        picture.load()
        # Viewers pass over damaged EXIF. Pillow turns the picture first, and may then fail to write the tags back.
        with suppress(Exception):
            ImageOps.exif_transpose(picture, in_place=True)
        return Item(hashlib.sha256(content).digest(), plain(picture))
    except UnidentifiedImageError:
        return f"{file} (not an image)"
    except Image.DecompressionBombError:
        return f"{file} (over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0) / 1e6:.0f} million pixels)"
    except Exception as error:
        return f"{file} ({getattr(error, 'strerror', None) or first_line(error)})"
