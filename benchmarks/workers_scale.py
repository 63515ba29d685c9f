"""How the whole command scales: with workers, and with images.

python -m benchmarks.workers_scale speed SHARED [--images 12000]   two workers against one, on two idle cores
python -m benchmarks.workers_scale size SHARED [--images 5000]     ten times the images against so many

Other options go to evaluate.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.stored_results import differences

_MODEL, _DATA = "models/cifar10_cnn_a_adv_linf2.onnx", "data/cifar10_test.npz"


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float
    """The peak of the largest process."""


def save_distinct(source: Path, count: int, file: Path) -> None:
    """The images, then their mirror images, then both shifted by a pixel or two."""
    with np.load(source) as arrays:
        images, labels = arrays["images"], arrays["labels"]
    shifts = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda shift: np.abs(shift).sum())
    copies = (np.roll(images[:, :, ::step], shift, (1, 2)) for shift in shifts for step in (1, -1))
    many = np.concatenate([*itertools.islice(copies, -(-count // len(images)))])[:count]
    assert len({image.tobytes() for image in many}) == count
    np.savez(file, images=many, labels=np.resize(labels, count))


def evaluate(model: Path, data: Path, out: Path, options: list[str]) -> Cost:
    command = [sys.executable, "-m", "brinell", "evaluate", str(model), str(data), "--out", str(out), *options]
    started, environment = time.monotonic(), os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:  # noqa: S603
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, status
    cost = Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
    print(f"{out.name}: {cost.wall:.1f} s, {cost.cpu:.1f} s of CPU, peak {cost.megabytes:.0f} MB", flush=True)
    return cost


def speed(shared: Path, count: int, folder: Path, options: list[str]) -> bool:
    save_distinct(shared / _DATA, count, data := folder / "images.npz")
    one, two = (evaluate(shared / _MODEL, data, folder / f"workers {n}", [*options, "--workers", n]) for n in "12")
    changed = differences(folder / "workers 1", folder / "workers 2")
    print(f"two workers: {one.wall / two.wall:.2f}x one (target: 1.8x); results differ in: {changed}")
    return one.wall / two.wall >= 1.8 and not changed


def size(shared: Path, count: int, folder: Path, options: list[str]) -> bool:
    costs = []
    for images in (count, 10 * count):
        save_distinct(shared / _DATA, images, data := folder / f"{images}.npz")
        costs.append(evaluate(shared / _MODEL, data, folder / f"{images} images", options))
    small, large = costs
    page = (folder / f"{10 * count} images" / "report.html").stat().st_size / 1e6
    print(f"ten times the images: {large.cpu / small.cpu:.2f}x the CPU time (target: 10.5x), ", end="")
    print(f"{large.megabytes / small.megabytes:.3f}x the memory (target: 1), a report of {page:.2f} MB (target: 10)")
    return large.cpu <= 10.5 * small.cpu and large.megabytes <= 1.05 * small.megabytes and page < 10


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("target", choices=["speed", "size"])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--images", type=int)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the runs")
    options, more = parser.parse_known_args()
    measure, usual = {"speed": (speed, 12_000), "size": (size, 5_000)}[options.target]
    with tempfile.TemporaryDirectory() as folder:
        return measure(options.shared, options.images or usual, options.keep or Path(folder), more)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
