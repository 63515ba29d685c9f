"""Hardening on Fashion-MNIST at one thread: the race against ART, and the trade-off table.

python -m benchmarks.hardening /usr/share/datasets/fashion-mnist WORK race    (after benchmarks.hardening_peer)
python -m benchmarks.hardening /usr/share/datasets/fashion-mnist WORK table [EPOCHS]

Finished rows are kept in WORK, and are not measured again.
"""

import json
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

import brinell
from benchmarks.hardening_subject import EPS, network, read_fashion

TEST_IMAGES = 2000
METHODS = {
    "standard": {"method": "standard"},
    "FGSM": {"method": "fgsm"},
    "PGD-7": {"steps": 7},
    "TRADES": {"method": "trades"},
    "PGD-20": {"steps": 20},
}
ENGINE = {"engine": "auto"}
ATTACKS = {f"PGD-{steps}": f"pgd:steps={steps}:restarts=1:patient=true" for steps in (20, 100)} | ENGINE


def train(fashion: Path, work: Path, name: str, **options: Any) -> Path:
    """The time is that of the whole call: reading, checks and the ONNX export too."""
    row, folder = work / f"{name}.json", work / name
    if not row.exists():
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(0)
        module, data, harden = network(), read_fashion(fashion, "train"), brinell.harden
        start = time.process_time()
        hardened = harden(module, data, out=folder, eps=EPS, device="cpu", **options)
        seconds = time.process_time() - start
        shutil.copy(hardened.weights, row.with_suffix(".safetensors"))
        row.write_text(json.dumps({"seconds": seconds}))
    return row


def measure(fashion: Path, row: Path, attacks: dict[str, str]) -> None:
    figures = json.loads(row.read_text())
    if not attacks.keys() <= figures.keys():
        module = network().eval()
        module.load_state_dict(load_file(row.with_suffix(".safetensors")))
        pixels, labels = (torch.tensor(part[:TEST_IMAGES]) for part in read_fashion(fashion, "t10k"))
        images = pixels.permute(0, 3, 1, 2).contiguous() / 255
        figures["clean"] = float((module(images).argmax(1) == labels).double().mean())
        for title, method in attacks.items():
            robust = brinell.attack(module, images, labels, eps=EPS, method=method, device="cpu").robust(EPS)
            figures[title] = float(robust.double().mean())
        row.write_text(json.dumps(figures))
    shares = "  ".join(f"{title} {figures[title]:.2%}" for title in ("clean", *attacks))
    print(f"{row.stem:20} {figures['seconds']:5.0f} CPU s  {shares}", flush=True)


def main(fashion: Path, work: Path, which: str, epochs: str = "10") -> None:
    torch.set_num_threads(1)
    if which == "race":
        for row in [train(fashion, work, "defaults"), *sorted(work.glob("art-*.json"))]:
            measure(fashion, row, ENGINE)
    else:
        for name, options in METHODS.items():
            measure(fashion, train(fashion, work, f"{name}-{epochs}-epochs", epochs=int(epochs), **options), ATTACKS)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
