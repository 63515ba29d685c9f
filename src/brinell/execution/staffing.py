"""Choose who does a run's tasks. Workers start before this process imports torch, so that the two imports overlap."""

import logging
import os
from typing import TYPE_CHECKING, Any

from brinell.config import Config
from brinell.execution.cluster import Cluster
from brinell.execution.crew import Crew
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
            count = min(cores // config.threads, _MOST_UNASKED)
            named = config.workers == "auto" or isinstance(self._model, str | os.PathLike)
            if count > 1 and os.name == "posix" and (named or _may_be_copied(setup)) and _is_long(setup, accuracy):
                log.info("Starting %d workers", count)
                self._crew = Processes(count, config.threads, self._model)
        return self._crew

    def close(self) -> None:
        if self._crew:
            self._crew.close()
        self._crew = None


def _may_be_copied(setup: "Setup") -> bool:
    """A caller's function, hook or module may count its calls, and would miss those of a copy."""
    import torch  # noqa: PLC0415

    module, model = setup.network.forward, setup.prepared.model
    if not isinstance(module, torch.nn.Module) or model.access != "white-box":
        return False
    if any(part._forward_hooks or part._forward_pre_hooks for part in module.modules()):
        return False

    def tallies() -> list[float]:
        values = (value for part in module.modules() for value in vars(part).values())
        return [len(v) if isinstance(v, list | dict) else v for v in values if isinstance(v, int | float | list | dict)]

    before = tallies()
    model.draw(setup.test.batch([0]).images)
    return tallies() == before


def _is_long(setup: "Setup", accuracy: float) -> bool:
    from brinell.evaluation.estimate import estimate  # noqa: PLC0415 - it imports torch

    return estimate(setup, accuracy).seconds() > _SECONDS_WORTH_WORKERS


def _gpus(own: "device", config: Config) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. --device cuda:N keeps all workers on that one."""
    import torch  # noqa: PLC0415

    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in listed.split(",")][:count] if listed else [*map(str, range(count))]
    return [names[own.index]] if ":" in (config.device or "") else names
