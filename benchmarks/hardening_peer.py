"""ART's PGD trainer on Fashion-MNIST, at one thread. Leaves weights and CPU seconds for benchmarks.hardening.

python -m benchmarks.hardening_peer /usr/share/datasets/fashion-mnist WORK
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from art.defences.trainer import AdversarialTrainerMadryPGD
from art.estimators.classification import PyTorchClassifier
from safetensors.torch import save_file

from benchmarks.hardening_subject import EPS, network, read_fashion

RATES = (1e-3, 3e-3, 3e-4)
BATCH = 128


def train(images: np.ndarray, labels: np.ndarray, rate: float) -> tuple[torch.nn.Module, float]:
    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002 (ART shuffles with the global generator)
    module = network()
    classifier = PyTorchClassifier(
        module,
        torch.nn.CrossEntropyLoss(),
        input_shape=(1, 28, 28),
        nb_classes=10,
        optimizer=torch.optim.Adam(module.parameters(), rate),
        clip_values=(0, 1),
        device_type="cpu",
    )
    trainer = AdversarialTrainerMadryPGD(
        classifier, nb_epochs=10, batch_size=BATCH, eps=EPS, eps_step=EPS / 4, max_iter=7
    )
    # Left alone, ART attacks each batch in slices of 32, which is slower.
    trainer.attack.set_params(batch_size=BATCH)
    start = time.process_time()
    trainer.fit(images, labels)
    return module, time.process_time() - start


def main(fashion: Path, work: Path) -> None:
    torch.set_num_threads(1)
    work.mkdir(parents=True, exist_ok=True)
    pixels, labels = read_fashion(fashion, "train")
    images = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 255
    for rate in RATES:
        if (work / f"art-{rate:g}.json").exists():
            continue
        module, seconds = train(images, np.eye(10, dtype=np.float32)[labels], rate)
        save_file(module.state_dict(), work / f"art-{rate:g}.safetensors")
        (work / f"art-{rate:g}.json").write_text(json.dumps({"rate": rate, "seconds": seconds}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
