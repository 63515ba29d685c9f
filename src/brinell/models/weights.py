"""Weights files as people save them, read without running their code."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from brinell.errors import InputError, some

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model", "net")
# What a training wrapper holds beside the model, and that has no part in its answers.
_OF_THE_LOSS = re.compile("[^.]*(loss|criterion)", re.IGNORECASE)


def read_weights(file: Path) -> dict[str, Tensor]:
    """Read a state dict, alone or in a training checkpoint, without running any code from the file."""
    if not file.is_file():
        raise InputError(f"The weights file {file} does not exist: check the path.")
    fix = "save one with torch.save(model.state_dict(), file)"
    try:
        content = safetensors.torch.load_file(file) if file.suffix.lower() == ".safetensors" else _unpickle(file)
        inner = {key: value for key, value in content.items() if _is_state(value)}
    except Exception as error:
        raise InputError(f"{file} is damaged, or not a plain state dict: {fix}.") from error
    states = [inner[key] for key in _CHECKPOINT_KEYS if key in inner][:1] or [*inner.values()] or [content]
    if len(states) > 1:
        raise InputError(f"{file} holds several state dicts ({some([*inner])}): {fix}.")
    if not _is_state(states[0]):
        raise InputError(f"{file} is not a plain state dict: {fix}.")
    return dict(states[0])


def _is_state(value: Any) -> bool:
    named = isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
    return named and any(isinstance(part, Tensor) for part in value.values())


def _unpickle(file: Path) -> Any:
    """Checkpoints also hold options, paths and NumPy numbers. Their classes are not imported: blanks stand for them."""
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else []
    blanks = [(_BlankDict if name.lower().endswith("dict") else _Blank, name) for name in foreign]
    with torch.serialization.safe_globals([*blanks]):
        return torch.load(file, map_location="cpu", weights_only=True)


class _Blank:
    def __init__(self, *_arguments: Any) -> None: ...

    def __setstate__(self, _state: Any) -> None: ...


class _BlankDict:
    def __new__(cls, *_arguments: Any) -> Any:
        # torch sets items only in its own kinds of dict.
        return OrderedDict()


def unwrapped(state: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Without the prefix that DataParallel, torch.compile or a Lightning module puts before the model's keys."""
    wanted = model.state_dict().keys()
    first = next(iter(wanted), "")
    prefixes = [key.removesuffix(first) for key in state if f".{key}".endswith(f".{first}")]
    prefix = max(prefixes, key=lambda each: sum(each + key in state for key in wanted), default="")
    kept = (key for key in state if key.startswith(prefix) or not _OF_THE_LOSS.match(key))
    return {key.removeprefix(prefix): state[key] for key in kept}


def load_weights(model: Any, state: dict[str, Tensor], file: Path) -> None:
    if not isinstance(model, nn.Module):
        raise InputError("--weights needs a torch module: make the factory return one.")
    try:
        model.load_state_dict(unwrapped(state, model))
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200].rstrip(". ")
        raise InputError(
            f"{file} does not fit the model ({detail}): "
            "name the architecture that was trained, or build it in a file.py:factory."
        ) from None
