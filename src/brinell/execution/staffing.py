"""Choose who does a run's tasks. Workers start before this process imports torch, so that the two imports overlap."""

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from brinell.config import Config
from brinell.execution.cluster import Cluster
from brinell.execution.crew import CannotShipError, Crew
from brinell.execution.processes import Processes

if TYPE_CHECKING:
    from torch import device

    from brinell.evaluation.setup import Setup

log = logging.getLogger(__name__)

# Workers take some seconds to start, and each holds a copy of the model.
_SECONDS_WORTH_WORKERS, _MOST_UNASKED = 20, 8


class Staffing:
    def __init__(self, config: Config, model: Any) -> None:
        self._config, self._model = config, model
        self._crew: Crew | None = None
        self._on_gpus = False
        if config.cluster:
            self._crew = Cluster(config.cluster, config.cluster_wait)
        elif isinstance(config.workers, int) and config.workers > 1:
            self._crew = Processes(config.workers, config.threads, model)

    @property
    def optional(self) -> bool:
        """Whether workers are Brinell's choice, so that a model which cannot be sent to them is no error."""
        return self._config.workers in (None, "auto") and not self._config.cluster

    def crew(self, setup: "Setup", cores: int, accuracy: float) -> Crew | None:
        """None where this process works alone."""
        config, model = self._config, setup.prepared.model
        if model.served:
            # One client keeps one budget and one rate limit.
            self.close()
        elif model.device.type == "cuda":
            if isinstance(config.workers, int) and self._crew and not self._on_gpus:
                self.close()
                gpus, self._on_gpus = _gpus(model.device, config), True
                self._crew = Processes(config.workers, config.threads, self._model, gpus)
        elif self.optional and self._crew is None:
            from brinell.evaluation.estimate import estimate  # noqa: PLC0415 - it imports torch

            if (count := worker_count(setup, self._model, cores, lambda: estimate(setup, accuracy).seconds())) > 1:
                log.info("Starting %d workers", count)
                self._crew = Processes(count, config.threads, self._model)
        return self._crew

    def close(self) -> None:
        if self._crew:
            self._crew.close()
        self._crew = None


def worker_count(setup: "Setup", model: Any, cores: int, seconds_alone: Callable[[], float]) -> int:
    """How many local processes share a run. `model` is the caller's, and `cores` what torch would have used."""
    import joblib  # noqa: PLC0415 - it imports NumPy

    config = setup.config
    if isinstance(config.workers, int):
        return config.workers
    # Unlike torch, joblib knows of a container's CPU quota.
    count = min(min(cores, joblib.cpu_count()) // config.threads, _MOST_UNASKED)
    possible = count > 1 and os.name == "posix" and setup.prepared.model.device.type == "cpu"
    named = config.workers == "auto" or isinstance(model, str | os.PathLike)
    return count if possible and seconds_alone() > _SECONDS_WORTH_WORKERS and (named or _may_be_copied(setup)) else 1


def _may_be_copied(setup: "Setup") -> bool:
    """A caller's function, hook or module may keep a count or a record of its calls, and would miss those of a copy."""
    import torch  # noqa: PLC0415

    from brinell.execution.package import ship  # noqa: PLC0415

    network, model = setup.network, setup.prepared.model
    # A function may ask a service, which gives no gradients, or move its images to a GPU.
    reaches_out = model.stand_in is None or torch.cuda.is_initialized()
    if model.access != "white-box" or (reaches_out and not isinstance(network.forward, torch.nn.Module)):
        return False
    try:
        before, unseen = ship(network), 1 - setup.test.batch([0]).images
        model.draw(unseen)
        if model.stand_in:
            model.gradients(unseen, lambda logits, _: logits[:, -1])
        return ship(network) == before
    except CannotShipError:
        return False


def _gpus(own: "device", config: Config) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. --device cuda:N keeps all workers on that one."""
    import torch  # noqa: PLC0415

    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in listed.split(",")][:count] if listed else [*map(str, range(count))]
    return [names[own.index]] if ":" in (config.device or "") else names
