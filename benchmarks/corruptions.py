"""python -m benchmarks.corruptions TARGET MODEL PHOTOS; the exit status is 1 if the target is missed.

Times are CPU times on one thread. The peer needs: pip install numba opencv-python-headless scikit-image, and
pip install --no-deps imagecorruptions-imaug.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import brinell
from benchmarks import corruptions_peer as peer
from benchmarks.subjects import Subject, hub_subject
from brinell.config import Config
from brinell.core.batch import to_bytes
from brinell.core.model import Model
from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.corruptions.recipe import Recipe
from brinell.evaluation.natural_stage import Verdicts
from brinell.evaluation.setup import set_up


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def recipes(subject: Subject, kind: str, severities: Sequence[int]) -> list[Recipe]:
    return [CORRUPTIONS[kind].at_severity(severity, min(subject.images.shape[2:])) for severity in severities]


def sweep(subject: Subject, verdicts: Verdicts, kind: str, severities: Sequence[int]) -> np.ndarray:
    return torch.stack([verdicts.of(recipe) for recipe in recipes(subject, kind, severities)], 1).numpy()


def speed(subject: Subject, kinds: list[str]) -> bool:
    """Each side gets its own format, and the better of two tries: the first fills caches and compiles."""
    pictures, rows = [to_bytes(image) for image in subject.images], []
    print(f"{'ms an image':20} {'Brinell':>8} {'peer':>8} {'faster':>8}")
    for kind in kinds:
        seconds = np.zeros(2)
        for severity in peer.SEVERITIES:
            ours = partial(brinell.corrupt, subject.images, kind, severity=severity)
            theirs = partial(peer.corrupt, pictures, kind, severity)
            seconds += [min(timed(work)[0] for _ in range(2)) for work in (ours, theirs)]
        rows.append(seconds * 1000 / len(pictures) / len(peer.SEVERITIES))
        print(f"{kind:20} {rows[-1][0]:8.2f} {rows[-1][1]:8.2f} {rows[-1][1] / rows[-1][0]:7.2f}x", flush=True)
    ours, theirs = np.sum(rows, 0)
    print(f"{'all':20} {ours:8.2f} {theirs:8.2f} {theirs / ours:7.2f}x")
    return theirs >= 5 * ours and all(mine <= 1.5 * other for mine, other in rows)


def errors(subject: Subject, kinds: list[str], model: Model, cache: Path) -> bool:
    verdicts, labels, rows = Verdicts(model, subject.images, 0), subject.labels.numpy()[:, None], []
    print(f"{'error in %':20} {'Brinell':>8} {'peer':>8} {'gap':>8}  gap by severity")
    for kind in kinds:
        tables = sweep(subject, verdicts, kind, peer.SEVERITIES), peer.cached_loop(subject, kind, model, cache)
        ours, theirs = (100 * (table != labels).mean(0) for table in tables)
        rows.append((ours.mean(), theirs.mean()))
        gaps = ours - theirs
        print(f"{kind:20} {ours.mean():8.1f} {theirs.mean():8.1f} {gaps.mean():+8.1f}  {gaps.round()}", flush=True)
    ours, theirs = np.mean(rows, 0)
    print(f"{'all':20} {ours:8.1f} {theirs:8.1f} {ours - theirs:+8.1f}")
    return abs(ours - theirs) <= 2


def whole(subject: Subject, kinds: list[str], severities: list[int], model: Model, checked: int) -> bool:
    """Brinell's time includes its clean pass.

    The sides take turns, so that a busy machine slows both. Verdicts are checked outside the timing.
    """
    for kind in kinds:
        brinell.corrupt(subject.images[:1], kind, severity=1)
        peer.corrupt([to_bytes(subject.images[0])], kind, 1)
    (ours, verdicts), theirs, differing = timed(partial(Verdicts, model, subject.images, 0)), 0.0, 0
    for kind in kinds:
        seconds, table = timed(partial(sweep, subject, verdicts, kind, severities))
        ours, theirs = ours + seconds, theirs + timed(partial(peer.plain_loop, subject, kind, severities))[0]
        for recipe, column in zip(recipes(subject, kind, severities), table.T, strict=True):
            differing += int((peer.classify(subject, verdicts.spoil(recipe)[-checked:]) != column[-checked:]).sum())
    count = min(checked, len(subject.images)) * len(kinds) * len(severities)
    print(f"Brinell {ours:.1f} s, plain loop {theirs:.1f} s: {theirs / ours:.2f}x")
    print(f"{differing} of {count} verdicts differ from the deployed model's")
    return theirs >= 2 * ours and not differing


def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corruptions", description=__doc__)
    parser.add_argument("target", choices=("speed", "errors", "sweep"))
    parser.add_argument("model", help="such as timm:resnet18.a1_in1k")
    parser.add_argument("photos", type=Path, help="labelled images, as brinell evaluate takes them")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--kinds", default=",".join(peer.NAMES))
    parser.add_argument("--severities", type=int, nargs="+", default=peer.SEVERITIES, help="of the timed sweep")
    parser.add_argument("--checked", type=int, default=100, help="images whose verdicts the deployed model repeats")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peer's predictions")
    options = parser.parse_args()
    torch.set_num_threads(1)
    subject, kinds = hub_subject(options.model, options.photos, 0, options.images), options.kinds.split(",")
    if options.target == "speed":
        return speed(subject, kinds)
    with set_up(options.model, options.photos, Config(device="cpu")) as setup, tempfile.TemporaryDirectory() as folder:
        if options.target == "errors":
            return errors(subject, kinds, setup.prepared.model, options.cache or Path(folder))
        return whole(subject, kinds, options.severities, setup.prepared.model, options.checked)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
