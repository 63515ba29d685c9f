"""Turn the MODEL argument into a Network."""

import copy
import dataclasses
import itertools
from pathlib import Path
from typing import Any

import torch
from torch import nn

from brinell.config import Config
from brinell.config.fields import WHOLE_SUFFIXES
from brinell.errors import InputError, first_line
from brinell.models.factory import call_factory
from brinell.models.hubs import HUBS
from brinell.models.network import Network
from brinell.models.preprocess import load_preprocess
from brinell.models.weights import load_weights, read_weights
from brinell.models.whole_file import load_whole

_FORMS = "net.onnx, timm:NAME, hf:NAME, torchvision:NAME, a URL, or file.py:factory with --weights FILE"


def load_network(model: Any, config: Config, home: torch.device | None = None, folder: Path | None = None) -> Network:
    """`home` is where the caller's images are, which is where a plain callable is run.

    Queries to a URL are counted in `folder`. Its Network, given again, keeps its one client, budget and rate limit.
    """
    if isinstance(model, Network) and model.service:
        return dataclasses.replace(model)
    if config.weights and isinstance(model, str | Path) and _holds_weights(str(model)):
        raise InputError("A model file or a URL has its own weights: leave out --weights.")
    if isinstance(model, str) and "://" in model:
        from brinell.models.served.prepare import served_network  # noqa: PLC0415 - httpx2 is slow to import

        network = served_network(model, config, choose_device(config.device or "cpu"), folder)
    elif isinstance(model, str | Path):
        network = _load_named(str(model), config, choose_device(config.device))
    elif not callable(model):
        raise InputError(f"A {type(model).__name__} is not a model: pass a torch module, a callable or {_FORMS}.")
    elif config.weights:
        raise InputError("weights= would change your model: load them into it yourself.")
    else:
        network = _borrow(model, config.device, home)
    if (config.mean or config.std) and network.eight_bit:
        raise InputError(f"{network.name} takes raw 8-bit pixels: leave out --mean and --std.")
    network.mean, network.std = config.mean or network.mean, config.std or network.std
    if config.preprocess is not None:
        network.preprocess = load_preprocess(config.preprocess, network.device)
    return network


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"--device cannot be {name!r}: use cpu, cuda or cuda:N.")
    if device.type == "cpu":
        return torch.device("cpu")
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"This machine has no {name} device: use --device cpu.")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def _holds_weights(name: str) -> bool:
    return "://" in name or name.lower().endswith((".onnx", *WHOLE_SUFFIXES))


def _load_named(name: str, config: Config, device: torch.device) -> Network:
    prefix, _, rest = name.partition(":")
    file, _, factory = name.rpartition(":")
    if name.lower().endswith(".onnx"):
        from brinell.models.onnx_file import load_onnx  # noqa: PLC0415 - onnx is slow to import
        from brinell.models.onnx_front import with_front  # noqa: PLC0415

        return with_front(load_onnx(Path(name), device), Path(name), config)
    if prefix in HUBS:
        network = HUBS[prefix](rest, config.weights, device)
    elif name.lower().endswith(WHOLE_SUFFIXES):
        network = load_whole(Path(name), trusted=config.trust)
    elif file.endswith(".py"):
        built = call_factory(Path(file), factory)
        if config.weights:
            load_weights(built, read_weights(config.weights), config.weights)
        network = Network(f"{Path(file).name}:{factory}", built, device, source=[Path(file).read_bytes()])
    elif Path(name, "config.json").is_file():
        raise InputError(f"{name} is a folder: if save_pretrained wrote it, give hf:{name}.")
    else:
        raise InputError(f"Cannot tell what kind of model {name!r} is: give {_FORMS}.")
    if config.weights:
        network.name += f" with {config.weights.name}"
    if isinstance(network.forward, nn.Module):
        network.forward.to(device)
    else:
        network.device = choose_device(config.device or "cpu")
    return network


def _borrow(model: Any, device_name: str | None, home: torch.device | None) -> Network:
    """Use the caller's model where it is, or a copy of it where that is not the chosen device."""
    name = getattr(model, "__name__", type(model).__name__)
    owned = itertools.chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else iter(())
    first = next(owned, None)
    if first is None:
        # A function may hold its weights anywhere, so they cannot be moved.
        return Network(name, model, choose_device(device_name or str(home or "cpu")))
    device = first.device if first.is_cuda and not device_name else choose_device(device_name)
    if first.device == device:
        return Network(name, model, device)
    try:
        return Network(name, copy.deepcopy(model).to(device), device)
    except (RuntimeError, TypeError) as error:
        if device_name:
            raise InputError(f"The model cannot be copied ({first_line(error)}): move it to {device} first.") from None
        return Network(name, model, first.device)
