"""Train the example network, and hand it to `evaluate` and `harden` like any other model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from brinell.api.evaluate import evaluate
from brinell.api.harden import Hardened, harden
from brinell.api.results import Results
from brinell.demo.documents import CLASSES, EVENING, OTHER_PAPERS, photograph
from brinell.progress import OnProgress
from brinell.store.database import check_run_folder

_TRAINING_IMAGES, _TEST_IMAGES, _UNKNOWN_IMAGES, _SHIFTED_IMAGES = 1536, 240, 120, 120
_EPOCHS, _BATCH = 4, 32
_HARDENING_EPOCHS, _HARDENED_FOLDER = 10, "hardened"
_NOTE = "Demo: every image is synthetic, and the network was trained on such images a moment ago."
# The gravest error is a lesser document that passes for a passport.
_COSTS = {
    "driving licence": {"passport": 5, "ID card": 3},
    "ID card": {"passport": 4, "driving licence": 2},
    "passport": {"driving licence": 2, "ID card": 1},
}


class DocumentSorter(nn.Sequential):
    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 12), (12, 24), (24, 32)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        super().__init__(*layers, nn.Flatten(), nn.Linear(32 * 6 * 8, 32), nn.ReLU(), nn.Linear(32, len(CLASSES)))


@dataclass(frozen=True)
class Demo:
    model: nn.Module
    training: Any
    test: Any
    results: Results


def run_demo(out: Path, on_progress: OnProgress) -> Demo:
    check_run_folder(out)
    documents = [*CLASSES.values()]
    training, test = photograph(documents, _TRAINING_IMAGES, seed=0), photograph(documents, _TEST_IMAGES, seed=1)
    model = _train(*map(torch.from_numpy, training), on_progress=on_progress)
    results = evaluate(
        model,
        test,
        train=training,
        shifted=photograph(documents, _SHIFTED_IMAGES, seed=3, conditions=EVENING),
        ood={"other papers": photograph(OTHER_PAPERS, _UNKNOWN_IMAGES, seed=2)[0]},
        classes=[*CLASSES],
        costs=_COSTS,
        exposure="partner",
        floor=0.9,
        severe_limit=0.02,
        note=_NOTE,
        out=out,
        on_progress=on_progress,
    )
    return Demo(model, training, test, results)


def harden_demo(demo: Demo, out: Path, on_progress: OnProgress) -> Hardened:
    """The radius and the kinds of bad photo come from the run."""
    return harden(
        demo.model,
        demo.training,
        from_=demo.results,
        test=demo.test,
        classes=[*CLASSES],
        epochs=_HARDENING_EPOCHS,
        out=out / _HARDENED_FOLDER,
        on_progress=on_progress,
    )


def _train(pixels: Tensor, labels: Tensor, *, on_progress: OnProgress) -> nn.Module:
    images, steps = pixels.permute(0, 3, 1, 2) / 255, _EPOCHS * _TRAINING_IMAGES // _BATCH
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        model = DocumentSorter()
        order = torch.cat([torch.randperm(_TRAINING_IMAGES) for _ in range(_EPOCHS)])
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for step, rows in enumerate(order.split(_BATCH), 1):
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images[rows]), labels[rows]))
        optimiser.step()
        schedule.step()
        on_progress("training", step, steps)
    return model
