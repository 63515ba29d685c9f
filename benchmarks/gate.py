"""The gate on real regressions, and on reruns of an unchanged model: default runs on 1,000 CIFAR-10 images.

python -m benchmarks.gate SHARED FOLDER [compress] [rerun] [judge]

The runs are kept in FOLDER, so the same command resumes.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor
from torch.nn import functional

import brinell

MODEL, IMAGES, RERUNS = "models/cifar10_cnn_a_adv_linf2.onnx", 1000, 20
Weights = dict[str, Tensor]


def forward(weights: Weights, images: Tensor) -> Tensor:
    hidden = (images - weights["0.m"]) / weights["0.d"]
    for layer in ("1.0", "1.2"):
        hidden = functional.conv2d(hidden, weights[f"{layer}.weight"], weights[f"{layer}.bias"], 2, 1).relu()
    hidden = functional.linear(hidden.flatten(1), weights["1.5.weight"], weights["1.5.bias"]).relu()
    return functional.linear(hidden, weights["1.7.weight"], weights["1.7.bias"])


def pruned(weights: Weights, shared: Path) -> Weights:
    """The usual recipe: drop the smaller half of each layer's weights, and win the accuracy back on clean images."""
    masks = {name: each.abs() > each.abs().median() for name, each in weights.items() if name.endswith("weight")}
    kept = {name: each * masks.get(name, 1) for name, each in weights.items()}
    optimiser = torch.optim.Adam([each.requires_grad_() for name, each in kept.items() if name[0] == "1"], 3e-4)
    data, dice = np.load(shared / "data/cifar10_train.npz"), torch.Generator().manual_seed(0)
    images, labels = torch.tensor(data["images"]).permute(0, 3, 1, 2) / 255, torch.tensor(data["labels"]).long()
    for _ in range(3):
        for batch in torch.randperm(len(images), generator=dice).split(100):
            optimiser.zero_grad()
            functional.cross_entropy(forward(kept, images[batch]), labels[batch]).backward()
            for name, mask in masks.items():
                kept[name].grad *= mask
            optimiser.step()
    return kept


def quantised(weights: Weights, _shared: Path) -> Weights:
    """The first layer in 4 bits, with no training."""
    step = weights["1.0.weight"].abs().max() / 7
    return weights | {"1.0.weight": (weights["1.0.weight"] / step).round() * step}


def evaluate(model: Path, shared: Path, out: Path, seed: int) -> None:
    brinell.evaluate(str(model), shared / "data/cifar10_test.npz", limit=IMAGES, seed=seed, out=out)


def compress(shared: Path, folder: Path) -> None:
    for method in (pruned, quantised):
        model, file = onnx.load(shared / MODEL), folder / f"{method.__name__}.onnx"
        weights = method(
            {each.name: torch.tensor(numpy_helper.to_array(each)) for each in model.graph.initializer}, shared
        )
        for each in model.graph.initializer:
            each.CopyFrom(numpy_helper.from_array(weights[each.name].detach().numpy(), each.name))
        onnx.save(model, file)
        evaluate(file, shared, folder / method.__name__, seed=RERUNS + 1)


def rerun(shared: Path, folder: Path) -> None:
    for seed in range(RERUNS + 1):
        evaluate(shared / MODEL, shared, folder / f"seed-{seed}", seed)


def judge(_shared: Path, folder: Path) -> None:
    runs = [folder / f"seed-{seed}" for seed in range(RERUNS + 1)]
    for name in ("pruned", "quantised"):
        gate = brinell.open_run(folder / name, baseline=runs[0]).gate
        print(f"{name}: {gate.status}")
        for change in gate.baseline.changes:
            if change.group == "clean" or change.figure.startswith("Attack success at"):
                figures = f"{change.old_alone:.1%} to {change.new_alone:.1%}, paired {change.change:+.1%}"
                print(f"  {change.figure}: {figures}, p {change.p_value:.4f}, {change.direction}")
    passed = sum(brinell.open_run(run, baseline=runs[0]).gate.passed for run in runs[1:])
    print(f"Reruns with other seeds that pass: {passed} of {RERUNS}")
    opened = [*map(brinell.open_run, runs)]
    pairs = [brinell.compare(old, new).pairs[0] for old, new in itertools.combinations(opened, 2)]
    # What is better one way round is worse the other.
    alarms = sum(bool(pair.worse) + bool(pair.better) for pair in pairs)
    print(f"False alarms with each run as the baseline of each other: {alarms} of {2 * len(pairs)}")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (compress, rerun, judge)}
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    for name in sys.argv[3:] or steps:
        steps[name](Path(sys.argv[1]), Path(sys.argv[2]))
