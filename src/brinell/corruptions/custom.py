"""A user's function as a kind of bad photo."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from brinell.core.batch import as_tensor
from brinell.corruptions.kind import Corruption, fixed
from brinell.errors import InputError, first_line
from brinell.fingerprint import fingerprint

_STRENGTHS = (0.1, 0.2, 0.4, 0.6, 0.8, 1.0)


def from_function(function: Any, name: str) -> Corruption:
    """Its attributes `title`, `unit` and `strengths` are used where it has them."""
    if not callable(function):
        raise InputError(f"{name} is a {type(function).__name__}: name a function of (images, strength).")
    return Corruption(
        str(getattr(function, "title", name.replace("_", " ").strip().capitalize())),
        str(getattr(function, "unit", "strength")),
        partial(_call, function, name),
        (-math.inf, math.inf),
        fixed(*_strengths(function, name)),
        code=fingerprint(function),
    )


def _strengths(function: Any, name: str) -> list[float]:
    try:
        strengths = sorted({float(strength) for strength in getattr(function, "strengths", _STRENGTHS)} - {0})
    except (TypeError, ValueError):
        strengths = []
    if not strengths or not all(map(math.isfinite, strengths)):
        raise InputError(f"{name}.strengths cannot be {function.strengths!r}: give a list of numbers other than 0.")
    return strengths


def _call(function: Callable[..., Any], name: str, images: Tensor, dice: Generator, strength: float) -> Tensor:
    try:
        with _seeded(dice.initial_seed(), images.device), torch.no_grad():
            result = as_tensor(function(images.clone(), strength))
    except Exception as error:
        raise InputError(
            f"The corruption {name} failed ({type(error).__name__}: {first_line(error)}): "
            "make it take NCHW images in [0, 1] and a strength, and return such images."
        ) from error
    if result.shape != images.shape:
        raise InputError(
            f"The corruption {name} turned shape {tuple(images.shape)} into {tuple(result.shape)}: keep the shape."
        )
    if not result.isfinite().all():
        raise InputError(f"The corruption {name} returned NaN or infinite values: return pixels in [0, 1].")
    if result.dtype == torch.uint8:
        return result.to(images) / 255
    # Noise may overshoot and is clipped, but a mean this high is another scale.
    if result.to(images).mean() > 8:
        raise InputError(f"The corruption {name} returned values up to {result.max():.3g}: divide them by 255.")
    return result.to(images)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and put them back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    cuda = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(cuda):
            torch.default_generator.manual_seed(seed)
            for gpu in cuda:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
