"""How many L-inf failures are stored as files that fool the model within eps.

    python -m benchmarks.cases SHARED [--rows N,N,...]

The files are judged from manifest.csv by Pillow and onnxruntime or timm, with none of Brinell's code.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image

import brinell

# (model, data, images, eps in 8-bit levels)
ROWS = (
    ("cifar10_cnn_a_adv_linf2", "cifar10_test.npz", 1000, (2,)),
    ("cifar10_cnn_a_adv_linf2", "cifar10_test.npz", 1000, (1, 2, 4, 8)),
    ("cifar10_resnet4b_linf2", "cifar10_test.npz", 500, (2,)),
    ("cifar10_resnet20_std", "cifar10_test.npz", 300, (1,)),
    ("cifar10_resnet20_pgd_linf8", "cifar10_test.npz", 200, (8,)),
    ("cifar10_kw_cert_linf8", "cifar10_test.npz", 1000, (8,)),
    ("mnist_kw_cert_linf01", "mnist_test.npz", 500, (38,)),
    ("mnist_wong_fgsm", "mnist_test.npz", 200, (77,)),
    ("timm:resnet18.a1_in1k", "imagenet/labels.csv", 16, (1,)),
)


def classifier(model: str) -> Callable[[np.ndarray], int]:
    if model.endswith(".onnx"):
        session = onnxruntime.InferenceSession(model)
        return lambda image: session.run(None, {session.get_inputs()[0].name: image})[0].argmax()
    network = timm.create_model(model.removeprefix("timm:"), pretrained=True).eval().requires_grad_(False)
    mean, std = (torch.tensor(network.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    return lambda image: int(network((torch.from_numpy(image) - mean) / std).argmax())


def levels_of_true_cases(library: Path, model: str) -> list[int]:
    """The distance of each case whose two files get different answers and are as far apart as stated."""
    answer, found = classifier(model), []
    for row in csv.DictReader((library / "manifest.csv").read_text("utf-8-sig").splitlines()):
        pair = [np.atleast_3d(Image.open(library / row[name])).astype(int) for name in ("clean_file", "file")]
        levels = int(abs(pair[0] - pair[1]).max())
        clean, attacked = (answer((pixels.transpose(2, 0, 1)[None] / 255).astype(np.float32)) for pixels in pair)
        if clean != attacked and levels / 255 == float(row["distance"]):
            found.append(levels)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--rows", type=lambda text: [ROWS[int(row)] for row in text.split(",")], default=ROWS)
    arguments = parser.parse_args()
    for name, data, count, grid in arguments.rows:
        model, started = name if ":" in name else str(arguments.shared / "models" / f"{name}.onnx"), time.process_time()
        with tempfile.TemporaryDirectory() as library:
            options = {"eps": [levels / 255 for levels in grid], "only": "adversarial", "limit": count}
            summary = brinell.evaluate(model, arguments.shared / "data" / data, cases=library, **options).summary
            found = levels_of_true_cases(Path(library), model)
        for levels, point in zip(grid, summary.adversarial.curve, strict=True):
            stored = sum(distance <= levels for distance in found)
            print(f"{name}, {count} images, {levels}/255: {stored} of {point.broken} failures stored", flush=True)
        print(f"  {summary.cases.added - len(found)} false cases; {time.process_time() - started:.0f} s of CPU")


if __name__ == "__main__":
    main()
