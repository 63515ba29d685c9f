"""The named attacks beside other libraries' versions; the exit status is 1 if a target is missed.

Every side gets the same torch module, and only the images that it classifies correctly.
"""

import argparse
import dataclasses
import math
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

import brinell
from benchmarks.named_peers import PEERS, Task
from benchmarks.subjects import Counted, onnx_subject
from benchmarks.targets import verdict
from brinell.attacks.named.catalogue import BUILT_IN, resolve
from brinell.core.norms import NORMS
from brinell.eps import parse_eps
from brinell.models.onnx_gradients import convert

Attack = Callable[[Task], Tensor | None]

SPEED_UP = 2
# Some peers' projections overshoot by this share through rounding.
SLACK = 1e-4


@dataclasses.dataclass(frozen=True)
class Outcome:
    survivors: set[int]
    passes: int
    seconds: float


def make_parser() -> argparse.ArgumentParser:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser("python -m benchmarks.named", description=__doc__, formatter_class=formatter)
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument("data", type=Path, help="an .npz")
    parser.add_argument("--attacks", default=",".join(BUILT_IN), help="names, with settings as in pgd:steps=50")
    parser.add_argument("--peers", default=",".join(PEERS), help="which libraries")
    parser.add_argument("--norm", choices=NORMS, default="linf", help="the threat")
    parser.add_argument("--eps", default="8/255", help="the radius")
    parser.add_argument("--images", type=int, default=100, help="how many images")
    parser.add_argument("--peer-batch", type=int, default=250, help="images per call of a peer")
    parser.add_argument("--seed", type=int, default=0, help="for every side")
    parser.add_argument("--device", default="cpu", help="for every side")
    parser.add_argument("--threads", type=int, default=1, help="for every side")
    parser.add_argument("--cpu-time", action="store_true", help="time the process, not the wall: for a busy machine")
    parser.add_argument("--strength-only", action="store_true", help="give no verdict on speed")
    return parser


def ours(task: Task) -> Tensor:
    settings = {"norm": task.norm.name, "method": task.method.name, "seed": task.seed}
    return brinell.attack(
        task.model, task.images, task.labels, task.eps, device=str(task.images.device), **settings
    ).adversarial


def in_batches(peer: Attack, size: int, task: Task) -> Tensor | None:
    batches = zip(task.images.split(size), task.labels.split(size), strict=True)
    parts = [peer(dataclasses.replace(task, images=images.clone(), labels=labels)) for images, labels in batches]
    return None if parts[0] is None else torch.cat(parts)


def measure(name: str, attack: Attack, task: Task, clock: Callable[[], float]) -> Outcome | None:
    torch.manual_seed(task.seed)
    np.random.seed(task.seed)  # noqa: NPY002 - ART draws from it
    passes, started = task.model.passes, clock()
    points = attack(task)
    if points is None:
        return None
    points.sum().item()  # waits for a GPU
    seconds, passes = clock() - started, task.model.passes - passes
    outcome = Outcome(survivors(task, points.detach()), passes, seconds)
    print(f"  {name:<13}{len(outcome.survivors):>6} survivors{passes:>12,} passes{seconds:>9.2f} s", flush=True)
    return outcome


@torch.no_grad()
def survivors(task: Task, points: Tensor) -> set[int]:
    """Judge the images afresh: only a wrong answer within eps and [0, 1] counts."""
    points = points.clamp(0, 1)
    inside = task.norm.size(points - task.images) <= task.eps * (1 + SLACK)
    wrong = task.model(points).argmax(1) != task.labels
    return set((~(inside & wrong)).nonzero()[:, 0].tolist())


def compare(task: Task, options: argparse.Namespace) -> bool:
    name = task.method.name
    print(f"{name} on {len(task.images)} images")
    run = partial(measure, task=task, clock=time.process_time if options.cpu_time else time.perf_counter)
    attacks = {peer: partial(in_batches, PEERS[peer], options.peer_batch) for peer in options.peers.split(",")}
    peers = {peer: outcome for peer, attack in attacks.items() if (outcome := run(peer, attack))}
    mine = run("brinell", ours)
    if not peers:
        print("  no peer has this attack in this norm")
        return True
    best = min(peers, key=lambda peer: len(peers[peer].survivors))
    extra = len(mine.survivors) - len(peers[best].survivors)
    # Two standard errors of a sign test on the images where the two disagree.
    allowed = 2 * math.sqrt(len(mine.survivors ^ peers[best].survivors))
    met = [
        verdict(f"{name} as strong as {best}", f"{extra:+} survivors (chance allows {allowed:.1f})", extra <= allowed)
    ]
    if not (task.method.single_step or options.strength_only):
        fastest = min(peers, key=lambda peer: peers[peer].seconds)
        ratio = peers[fastest].seconds / mine.seconds
        met.append(verdict(f"{name} {SPEED_UP}x as fast as {fastest}", f"{ratio:.2f}x", ratio >= SPEED_UP))
    return all(met)


def make_task(options: argparse.Namespace) -> Task:
    subject, device = onnx_subject(options.model, options.data, options.images), torch.device(options.device)
    run = convert(onnx.load(options.model), device)
    model = Counted(lambda images: next(iter(run(images).values())))
    # Several peers find the device by the first parameter.
    model.anchor = nn.Parameter(torch.zeros((), device=device))
    images, labels = subject.images.to(device), subject.labels.to(device)
    with torch.no_grad():
        logits = model.eval()(images)
    right = logits.argmax(1) == labels
    eps = parse_eps(options.eps, options.norm)
    return Task(model, images[right], labels[right], logits.shape[1], NORMS[options.norm], eps, None, options.seed)


def warm_up(task: Task, peers: list[str]) -> None:
    """Keep imports and first calls out of the timings."""
    for name in ("fgsm", "apgd-ce:steps=5"):
        brief = dataclasses.replace(task, images=task.images[:4], labels=task.labels[:4], method=resolve(name))
        for attack in (ours, *(PEERS[peer] for peer in peers)):
            attack(brief)


def main() -> int:
    options = make_parser().parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(options.threads)
    task, methods = make_task(options), [resolve(name) for name in options.attacks.split(",")]
    warm_up(task, options.peers.split(","))
    met = [compare(dataclasses.replace(task, method=method), options) for method in methods]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
