"""The options that say how a model is loaded and called."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, PositiveInt

from brinell.config.fields import COUNT, FILE, Flag, Listed, Options, Text, Word, height_and_width
from brinell.errors import InputError

OutputKind = Literal["logits", "probabilities", "log-probabilities"]
Side = Annotated[int, Field(gt=0, le=4096)]


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(f"There is no text encoding {name!r}: give one such as utf-8, cp1252 or utf-16.") from None
    return name


class ModelOptions(Options):
    weights: Annotated[Path | None, FILE] = None
    """A state dict (.safetensors, .pt) for a file.py:factory, timm or torchvision model."""
    trust: bool = False
    """Load a whole pickled, TorchScript or .pt2 model. Such a file can run any code."""
    classes: Annotated[Path | tuple[str, ...] | None, FILE] = None
    """A text file with one class name per line, or names such as dog,cat; in the order of the outputs."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """Of the tables and class lists, such as cp1252 or utf-16 (default: utf-8)."""
    size: Annotated[tuple[Side, Side] | None, BeforeValidator(height_and_width)] = None
    """The model's input size, such as 224 or 160x256 (height x width). Images are stretched to it."""
    mean: Annotated[tuple[FiniteFloat, ...] | None, Listed] = None
    """Subtracted from [0, 1] pixels before the model, such as 0.485,0.456,0.406."""
    std: Annotated[tuple[Annotated[FiniteFloat, Field(gt=0)], ...] | None, Listed] = None
    """Pixels are then divided by this, such as 0.229,0.224,0.225."""
    preprocess: Annotated[Callable[..., Any] | str | None, Flag("FILE:FUNCTION", names="code")] = None
    """file.py:function, run on [0, 1] images in front of the model. Gradients pass straight through it."""
    output: Annotated[str | None, Text] = None
    """The name or position of the class scores, for a model with several outputs."""
    output_kind: Annotated[OutputKind | None, Word] = None
    """logits, probabilities or log-probabilities (default: detected)."""
    device: Annotated[str | None, Text, Word] = None
    """cpu, cuda or cuda:N (default: CUDA when present)."""
    batch_size: Annotated[PositiveInt | None, COUNT] = None
    """Images per pass (default: by image size and device)."""
