"""Label-only attacks beside Foolbox's and ART's HopSkipJump; the exit status is 1 if a target is missed.

No package offers RayS, so Brinell's own stands in as a peer. The clean image is each side's first query.
A peer attacks one image at a time, and is stopped at its first failure within eps.
"""

import argparse
import contextlib
import dataclasses
import math
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from scipy import stats
from torch import Tensor, nn

import brinell
from benchmarks.outsider_setup import ORDERS, cached, chosen_subject, outsider_parser
from benchmarks.subjects import Counted, Subject
from benchmarks.targets import verdict
from brinell.eps import parse_eps

SAVING = 2


@dataclasses.dataclass(frozen=True)
class Bill:
    spent: list[int]
    broken: list[bool]
    """Both by image."""

    def first(self, count: int) -> "Bill":
        return Bill(self.spent[:count], self.broken[:count])

    def __str__(self) -> str:
        mean, median = statistics.mean(self.spent), statistics.median(self.spent)
        return f"broke {sum(self.broken)} of {len(self.broken)}; queries per image: mean {mean:.0f}, median {median:g}"


class Finished(Exception):
    pass


class OneImage(nn.Module):
    """Counts a peer's queries about one image, and ends its run."""

    def __init__(self, subject: Subject, index: int, eps: float, budget: int) -> None:
        super().__init__()
        self.subject, self.eps, self.budget = subject, eps, budget
        self.image, self.label = subject.images[index, None], subject.labels[index, None]
        self.spent, self.broken = 0, False

    @torch.no_grad()
    def forward(self, points: Tensor) -> Tensor:
        logits = self.subject.forward(points)
        sizes = (points - self.image).flatten(1).double().norm(ORDERS[self.subject.norm], 1)
        for failed in ((sizes <= self.eps * (1 + 1e-4)) & (logits.argmax(1) != self.label)).tolist():
            self.spent, self.broken = self.spent + 1, failed
            if failed or self.spent == self.budget:
                raise Finished
        return logits


def foolbox_attack(model: OneImage) -> None:
    import foolbox  # noqa: PLC0415 - slow, and not needed for cached results

    attack = foolbox.attacks.HopSkipJumpAttack(constraint=model.subject.norm)
    # It gives up with a ValueError where noise gives it no start.
    with contextlib.suppress(ValueError):
        attack.run(foolbox.PyTorchModel(model, (0, 1), device="cpu"), model.image, model.label)


def art_attack(model: OneImage) -> None:
    from art.attacks.evasion import HopSkipJump  # noqa: PLC0415
    from art.estimators.classification import BlackBoxClassifier  # noqa: PLC0415

    classes = model.subject.forward(model.image).shape[1]
    classifier = BlackBoxClassifier(
        lambda points: model(torch.from_numpy(points).float()).numpy(), model.image.shape[1:], classes, (0, 1)
    )
    HopSkipJump(classifier, norm=ORDERS[model.subject.norm], verbose=False).generate(model.image.numpy())


PEERS: dict[str, Callable[[OneImage], None]] = {"foolbox": foolbox_attack, "art": art_attack}


def peer(name: str, subject: Subject, count: int, eps: float, queries: int, cache: Path | None) -> Bill:
    def attack(index: int) -> tuple[int, bool]:
        torch.manual_seed(index)
        np.random.seed(index)  # noqa: NPY002 - ART draws from it
        with contextlib.suppress(Finished):
            PEERS[name](model := OneImage(subject, index, eps, queries).eval())
        return model.spent if model.broken else queries, model.broken

    results = []
    for index, image in enumerate(subject.images[:count]):
        key = f"{name} {subject.name} {image.sum():.3f} {subject.norm} {eps:.5f} {queries}"
        results.append(cached(cache, key, partial(attack, index)))
    return Bill(*map(list, zip(*results, strict=True)))


def ours(subject: Subject, count: int, eps: float, **options: object) -> Bill:
    """Queries and failures are both checked from outside. The images share the cost of the set-up's probes."""
    subject = dataclasses.replace(subject, images=subject.images[:count], labels=subject.labels[:count])
    model = Counted(subject.forward)
    result = brinell.attack(model, subject.images, subject.labels, eps, norm=subject.norm, access="labels", **options)
    probes = (model.passes - int(result.queries.sum())) / len(subject.images)
    survivors = subject.survivors(result.adversarial, eps)
    return Bill((result.queries + math.ceil(probes)).tolist(), [i not in survivors for i in range(len(subject.images))])


def in_onnxruntime(file: str) -> Callable[[Tensor], Tensor]:
    """No gradient is needed, and the peers send one image at a time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    name = session.get_inputs()[0].name
    return lambda points: torch.from_numpy(session.run(None, {name: points.detach().contiguous().numpy()})[0])


def saves_half(bill: Bill, name: str, rival: Bill) -> bool:
    bill = bill.first(len(rival.spent))
    ratio = sum(rival.spent) / sum(bill.spent)
    measured = f"{sum(bill.broken)} against {sum(rival.broken)} of {len(rival.spent)}, {ratio:.2f} times fewer queries"
    met = sum(bill.broken) >= sum(rival.broken) and ratio >= SAVING
    return verdict(f"the success of {name} with 1/{SAVING} of its queries", measured, met)


def as_good(bill: Bill, name: str, rival: Bill) -> bool:
    chance = stats.wilcoxon(bill.spent, rival.spent, alternative="greater").pvalue
    return verdict(f"hopskipjump needs no more queries than {name}'s", f"p = {chance:.2f}", not chance < 0.05)


def make_parser() -> argparse.ArgumentParser:
    parser = outsider_parser("outsider_labels", __doc__, ("linf", "l2"), queries=5000)
    parser.add_argument("--peer-images", type=int, default=25, help="those right when clean that HopSkipJump gets")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[*PEERS], help="whose HopSkipJump")
    parser.add_argument("--methods", nargs="*", default=["rays", "hopskipjump", "auto"], help="Brinell's")
    parser.add_argument("--seed", type=int, default=0, help="of Brinell's runs")
    return parser


def main() -> int:
    given = make_parser().parse_args()
    torch.set_num_threads(1)
    subject, eps = chosen_subject(given, in_onnxruntime), parse_eps(given.eps, given.norm)

    bills = {}
    for name in given.peers:
        bills[name] = peer(name, subject, given.peer_images, eps, given.queries, given.cache)
        print(f"{name}'s HopSkipJump: {bills[name]}", flush=True)
    for name in [name for name in given.methods if (name, given.norm) != ("rays", "l2")]:
        count = given.peer_images if name == "hopskipjump" else given.images
        bills[name] = ours(subject, count, eps, method=name, queries=given.queries, seed=given.seed)
        print(f"{name}: {bills[name]}", flush=True)
    met = [as_good(bills["hopskipjump"], name, bills[name]) for name in given.peers if "hopskipjump" in bills]
    met += [saves_half(bills["auto"], name, bill) for name, bill in bills.items() if "auto" in bills and name != "auto"]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
