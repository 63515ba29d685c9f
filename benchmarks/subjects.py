"""Models and images as both Brinell and its peer get them: a plain torch module and tensors."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from brinell.config import Config
from brinell.data.selection import open_source
from brinell.evaluation.setup import set_up
from brinell.models.load import load_network
from brinell.models.onnx_gradients import convert


class Counted(nn.Module):
    """Counts passes from outside, so that no attack reports its own. Its branch defeats tracing."""

    def __init__(self, forward: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function, self.passes = forward, 0

    def forward(self, images: Tensor) -> Tensor:
        if images.isnan().any():
            raise ValueError("an attack sent NaN pixels")
        self._count(images)
        logits = self.function(images)
        if logits.requires_grad:
            logits.register_hook(self._count)
        return logits

    def _count(self, batch: Tensor) -> None:
        self.passes += len(batch)


@dataclass(frozen=True)
class Subject:
    name: str
    forward: Callable[[Tensor], Tensor]
    images: Tensor
    labels: Tensor
    norm: str = "linf"

    def survivors(self, adversarial: Tensor, eps: float) -> set[int]:
        """Judge an attack's images afresh: only a wrong answer within eps counts."""
        with torch.no_grad():
            clean, attacked = (
                torch.cat([self.forward(part).argmax(1) for part in images.split(16)]) == self.labels
                for images in (self.images, adversarial)
            )
        order = {"linf": torch.inf, "l2": 2, "l1": 1}[self.norm]
        inside = (adversarial - self.images).flatten(1).double().norm(order, 1) <= eps + 1e-6 * max(1, 10 * eps)
        return set((clean & (attacked | ~inside)).nonzero()[:, 0].tolist())


def onnx_subject(model: Path, data: Path, count: int, norm: str = "linf", device: str = "cpu") -> Subject:
    run = convert(onnx.load(model), torch.device(device))
    with ExitStack() as stack:
        source = open_source(data, stack, labelled=True, limit=count)
        images = torch.stack([item.image for item in source.read(range(count))])
    labels = torch.tensor(source.labels[:count], device=device)
    return Subject(model.stem, lambda x: next(iter(run(x).values())), images.to(device), labels, norm)


def hub_subject(name: str, data: Path, first: int, count: int) -> Subject:
    config = Config(device="cpu")
    with set_up(name, data, config) as setup:
        batch = setup.test.batch(range(first, first + count))
    network = load_network(name, config)
    module = network.forward.eval().requires_grad_(False)
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (network.mean, network.std))
    return Subject(name, lambda x: module((x - mean) / std), batch.images, batch.labels)
