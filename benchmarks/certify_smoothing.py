"""Sequential smoothing against the usual 100 + 100,000 draws an image, and a simulation of its false certificates.

python -m benchmarks.certify_smoothing SHARED [--seeds N]

The model is a small CNN, trained here with noise on the MNIST test images after the first 1,000.
The first 100 are certified.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor, nn

import brinell
from benchmarks.certify_bounds import first_images
from brinell.certification.sequential import Array, VoteTest, next_look

SIGMA, RADIUS, ALPHA, IMAGES, HELD_OUT = 0.25, 0.5, 0.001, 100, 1000
USUAL_SELECTION, USUAL_DRAWS = 100, 100_000


def simulate(test: VoteTest, shares: Array, dice: np.random.Generator) -> tuple[Array, Array]:
    """The highest lower bound and the draws of images with these true shares. None stops before it is certified."""
    hits, lower, used = np.zeros(len(shares), int), np.zeros(len(shares)), np.zeros(len(shares), int)
    live, draws = np.arange(len(shares)), 0
    while len(live) and draws < test.most_draws:
        more = next_look(draws, test.most_draws) - draws
        hits[live] += dice.binomial(more, shares[live])
        used[live] = draws = draws + more
        counts, which = np.unique(hits[live], return_inverse=True)
        lower[live] = np.maximum(lower[live], test.lower_bound(counts, draws)[which])
        live = live[lower[live] <= test.thresholds[-1]]
    return lower, used


def trained(images: Tensor, labels: Tensor, epochs: int = 15) -> nn.Module:
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 16, 6, 3, 1), nn.ReLU(), nn.Conv2d(16, 16, 3, 2), nn.ReLU(), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10))
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(images)).split(100)]
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=len(batches))
    for rows in batches:
        optimiser.zero_grad()
        noisy = images[rows] + SIGMA * torch.randn_like(images[rows])
        nn.functional.cross_entropy(model(noisy), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.eval().to(memory_format=torch.channels_last)


@torch.no_grad()
def usual(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Cohen et al.'s CERTIFY. All images share each batch of noise, which leaves each one's test as it is."""
    chosen = torch.stack(
        [model(image + SIGMA * torch.randn(USUAL_SELECTION, *image.shape)).argmax(1).mode().values for image in images]
    )
    hits = torch.zeros_like(labels)
    for _ in range(USUAL_DRAWS // 250):
        noise = SIGMA * torch.randn(250, *images.shape[1:])
        hits += torch.stack(
            [(model(image + noise).argmax(1) == top).sum() for image, top in zip(images, chosen, strict=True)]
        )
    lower = stats.beta.ppf(ALPHA, hits, USUAL_DRAWS - hits + 1)
    return (chosen == labels) & torch.tensor(lower > special.ndtr(RADIUS / SIGMA))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for alpha in (0.05, ALPHA):
        test, count = VoteTest(SIGMA, [RADIUS], alpha, 30_000), 200_000
        lower, _ = simulate(test, np.full(count, test.thresholds[0]), np.random.default_rng(0))
        print(
            f"alpha {alpha}: {(lower > test.thresholds[0]).mean():.5f} false of {count:,} images right at the threshold"
        )
    images, labels = first_images(arguments.shared, "mnist", 10_000)
    model, images, labels = trained(images[HELD_OUT:], labels[HELD_OUT:]), images[:IMAGES], labels[:IMAGES]
    for seed in range(arguments.seeds):
        result = brinell.certify(model, images, labels, RADIUS, norm="l2", method="smoothing", sigma=SIGMA, seed=seed)
        fewer = IMAGES * USUAL_DRAWS / result.passes
        print(
            f"seed {seed}: {int(result.certified.sum())} certified, {result.passes:,} passes, {fewer:.0f}x fewer",
            flush=True,
        )
    print(f"{USUAL_DRAWS:,} draws an image: {int(usual(model, images, labels).sum())} certified")


if __name__ == "__main__":
    main()
