"""What the benchmarks of attacks with scores and with labels share: their options, model and images."""

import argparse
import dataclasses
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.subjects import Subject, hub_subject, onnx_subject

ORDERS = {"linf": torch.inf, "l2": 2, "l1": 1}


def outsider_parser(name: str, description: str, norms: Collection[str], queries: int) -> argparse.ArgumentParser:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description, formatter_class=formatter)
    parser.add_argument("shared", type=Path, help="the folder with models/ and data/")
    parser.add_argument("--model", default="cifar10_resnet20_std", help="a name in models/, or timm:NAME")
    parser.add_argument("--norm", choices=norms, default="linf", help="the threat")
    parser.add_argument("--eps", default="8/255", help="the radius")
    parser.add_argument("--first", type=int, default=0, help="the first image")
    parser.add_argument("--images", type=int, default=200, help="how many images")
    parser.add_argument("--queries", type=int, default=queries, help="the most for one image")
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' results")
    return parser


def model_spec(shared: Path, name: str) -> str:
    return name if ":" in name else str(shared / "models" / f"{name}.onnx")


def chosen_subject(
    given: argparse.Namespace, run_onnx: Callable[[str], Callable[[Tensor], Tensor]] | None = None
) -> Subject:
    """With the images that are right when clean. `run_onnx` makes a forward pass of a file, in place of torch's."""
    spec, count = model_spec(given.shared, given.model), given.first + given.images
    if ":" in given.model:
        subject = hub_subject(spec, given.shared / "data/imagenet/labels.csv", 0, count)
    else:
        subject = onnx_subject(Path(spec), given.shared / "data" / f"{given.model.partition('_')[0]}_test.npz", count)
        subject = dataclasses.replace(subject, forward=run_onnx(spec)) if run_onnx else subject
    images, labels = subject.images[given.first :], subject.labels[given.first :]
    with torch.no_grad():
        right = torch.cat([subject.forward(part).argmax(1) for part in images.split(16)]) == labels
    return dataclasses.replace(subject, images=images[right], labels=labels[right], norm=given.norm)


def cached(file: Path | None, key: str, measure: Callable[[], Any]) -> Any:
    known = json.loads(file.read_text()) if file and file.exists() else {}
    if key not in known:
        known[key] = measure()
        if file:
            file.write_text(json.dumps(known))
    return known[key]
