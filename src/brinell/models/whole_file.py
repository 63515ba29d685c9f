"""Files that hold a torch model's code as well as its weights."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import nn

from brinell.errors import InputError
from brinell.models.factory import users_code
from brinell.models.network import Network

_AS_WEIGHTS = "name the architecture, as in net.py:build or timm:NAME, and add --weights {}"


def load_whole(file: Path, *, trusted: bool) -> Network:
    if not file.is_file():
        raise InputError(f"The model {file} does not exist: check the path.")
    only_weights = InputError(f"{file} holds weights, not a model: {_AS_WEIGHTS.format(file)}.")
    if file.suffix.lower() == ".safetensors":
        raise only_weights
    if not trusted:
        raise InputError(
            f"Loading {file} as a model can run any code in it: add --trust if you trust it, or, "
            f"if it is a state dict, {_AS_WEIGHTS.format(file)}."
        )
    with users_code(str(file), "run where the modules that define it can be imported"):
        model = _read(file)
    if not isinstance(model, nn.Module):
        raise only_weights
    with file.open("rb") as content:
        return Network(file.name, model, torch.device("cpu"), source=[hashlib.file_digest(content, "sha256").digest()])


def _read(file: Path) -> Any:
    if file.suffix.lower() == ".pt2":
        return torch.export.load(file).module()
    # torch.load hands a TorchScript archive on to torch.jit.load.
    return torch.load(file, map_location="cpu", weights_only=False)
