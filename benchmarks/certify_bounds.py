"""Certified accuracy by bounds on the shared models, and whether the engine breaks any certified image.

python -m benchmarks.certify_bounds SHARED [--only NAME ...] [--images N] [--effort thorough] [--no-attack]
"""

import argparse
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import brinell

# Model, norm, radii and images. The first two rows have published figures: 94.2%, and 23.3% by CROWN.
ROWS = [
    ("mnist_kw_cert_linf01", "linf", "0.1", 10_000),
    ("cifar10_resnet4b_linf2", "linf", "1/255", 200),
    ("cifar10_cnn_a_adv_linf2", "linf", "1/255,2/255", 50),
    ("cifar10_kw_cert_linf8", "linf", "2/255,8/255", 50),
    ("cifar10_kw_cert_l2", "l2", "36/255,0.3", 50),
    ("mnist_wong_fgsm", "linf", "0.02,0.05", 50),
    ("mnist_atzmon", "linf", "0.001,0.01", 10),
    ("cifar10_resnet20_pgd_linf8", "linf", "1/255,8/255", 10),
    ("cifar10_resnet20_std", "linf", "0.25/255,1/255", 10),
]


def first_images(shared: Path, name: str, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    data = np.load(shared / "data" / f"{name}_test.npz")
    return torch.tensor(data["images"][:count]).permute(0, 3, 1, 2) / 255, torch.tensor(data["labels"][:count]).long()


def measure(shared: Path, name: str, norm: str, eps: str, count: int, effort: str, *, attack: bool) -> None:
    model, (images, labels) = shared / "models" / f"{name}.onnx", first_images(shared, name.partition("_")[0], count)
    started = time.process_time()
    result = brinell.certify(model, images, labels, eps, norm=norm, effort=effort)
    seconds = time.process_time() - started
    counts = {radius: int(result.at(radius).sum()) for radius in eps.split(",")}
    print(f"{name} {norm}: {counts} of {count} certified in {seconds:.1f} CPU s; {dict(Counter(result.verdicts))}")
    proved = result.radius > 0
    if attack and proved.any():
        found = brinell.attack(model, images[proved], labels[proved], eps, norm=norm)
        broken = int((found.distance <= result.radius[proved]).sum())
        print(f"  the engine broke {broken} of {int(proved.sum())} within their certified radius", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--only", nargs="+", default=[row[0] for row in ROWS])
    parser.add_argument("--images", type=int)
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--no-attack", action="store_true")
    arguments = parser.parse_args()
    warnings.showwarning = lambda message, *_: print(f"  ({message})")
    for name, norm, eps, count in ROWS:
        if name in arguments.only:
            measure(
                arguments.shared,
                name,
                norm,
                eps,
                arguments.images or count,
                arguments.effort,
                attack=not arguments.no_attack,
            )


if __name__ == "__main__":
    main()
