"""The set-up of a run as a worker gets it: the prepared model and the settings, without the data."""

import hashlib
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from brinell.config import Config
from brinell.data.source import Source
from brinell.errors import first_line
from brinell.evaluation.setup import Setup
from brinell.execution import pickling, user_code
from brinell.execution.crew import CannotShipError
from brinell.models.isolation import isolated, on_threads, seed_model
from brinell.models.load import choose_device
from brinell.models.prepare import model_hash, usual_batch_size
from brinell.models.trial import gap

_FIX = "or leave out --workers and --cluster"
# Shares of the largest logit. Another kind of processor rounds differently, above all in half precision or int8.
_SAME_PROCESSOR, _OTHER_PROCESSOR = 1e-3, 0.05


def _own_code() -> str:
    """Two checkouts may differ and still have one version number."""
    sources = (file.read_text(encoding="utf-8") for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:8]


# Taken on import: a worker keeps its code when the files are upgraded under it.
_VERSIONS = {
    "Brinell": f"{metadata.version('brinell')} (code {_own_code()})",
    "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
    "torch": torch.__version__.partition("+")[0],
}


@dataclass(frozen=True)
class Opened:
    setup: Setup
    origin: torch.device
    """The main process's."""


def pack(setup: Setup) -> bytes:
    device, images = setup.prepared.model.device, setup.test.batch([0]).images
    # A function may hold its weights anywhere, so it cannot be moved.
    movable = isinstance(setup.network.forward, nn.Module) or setup.network.copies is not None
    wanted = None if movable and setup.config.cluster and not setup.config.device else device.type
    content = ship((setup, _hash(setup), images, _answers(setup, images)))
    return pickle.dumps((_VERSIONS, str(device), wanted, setup.config.threads, content))


def ship(thing: Any) -> bytes:
    try:
        return pickling.dumps(thing, _without_data)
    except Exception as error:
        raise CannotShipError(
            f"The model or a function of yours cannot be sent to a worker ({first_line(error)}): "
            f"open files and connections inside the call and not before it, {_FIX}."
        ) from error


def unpack(package: bytes) -> Opened:
    """Refuses to give a model other than the one that was packed."""
    versions, origin, wanted, threads, content = pickle.loads(package)  # noqa: S301 - from the main process
    for name, ours in _VERSIONS.items():
        if ours != versions[name]:
            raise CannotShipError(
                f"A worker has {name} {ours}, and this run {versions[name]}: install the same there, and restart it."
            )
    user_code.uninstall()
    try:
        with on_threads(threads):
            setup, digest, images, answers = pickling.loads(content, torch.device(origin), choose_device(wanted))
            with isolated(setup.network):
                same = _hash(setup) == digest and _agree(setup, _answers(setup, images), answers)
    except Exception as error:
        raise CannotShipError(
            f"A worker cannot run the model ({type(error).__name__}: {first_line(error)}): "
            f"install there what it imports and let it read no file while it runs, {_FIX}."
        ) from error
    if not same:
        raise CannotShipError(
            f"On a worker the model has other weights or gives other answers: install the same libraries there, {_FIX}."
        )
    model = setup.prepared.model
    if model.device.type != torch.device(origin).type and not setup.config.batch_size:
        model.batch_size = usual_batch_size(images.to(model.device))
    return Opened(setup, torch.device(origin))


def _hash(setup: Setup) -> str:
    """Not the stored one: a module's buffers, such as a count of its calls, may have moved since."""
    return model_hash(setup.network, setup.modules, setup.prepared)


def _answers(setup: Setup, images: Tensor) -> Tensor:
    model = setup.prepared.model
    seed_model(model.device, setup.config.seed)
    return model.draw(images.to(model.device))


def _agree(setup: Setup, ours: Tensor, theirs: Tensor) -> bool:
    model = setup.prepared.model
    share = _OTHER_PROCESSOR if setup.config.cluster or model.device.type == "cuda" else _SAME_PROCESSOR
    allowed = share * float(theirs.nan_to_num(0, 0, 0).abs().max()) + model.noise
    return model.draws > 1 or model.unstable or gap(ours, theirs) <= allowed


def _without_data(item: Any) -> Any:
    """What goes in an object's place, wherever it is reached from; None for itself."""
    if isinstance(item, Source):
        return replace(item, read=_refuse)
    if isinstance(item, Config):
        # From Python, these options hold the images themselves.
        return item.model_copy(update={"train": None, "shifted": None, "ood": dict.fromkeys(item.ood)})
    if isinstance(item, Setup):
        detectors = item.detectors and replace(item.detectors, fitting=None)
        return replace(item, detectors=detectors, copies=None)
    return None


def _refuse(_indices: Sequence[int]) -> NoReturn:
    raise RuntimeError("A worker has only the images of its own task.")
