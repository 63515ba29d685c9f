"""Attacks with scores beside a peer's Square; the exit status is 1 if a target is missed.

Queries are counted from outside, on a wrapped model, and the clean image is each side's first.
"""

import argparse
import dataclasses
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from pyautoattack.square import SquareAttack
from torch import Tensor, nn

import brinell
from benchmarks.outsider_scores_published import published
from benchmarks.outsider_setup import ORDERS, cached, chosen_subject, model_spec, outsider_parser
from benchmarks.subjects import Subject
from benchmarks.targets import verdict
from brinell.eps import parse_eps

SAVING, SAVING_WITH_SURROGATES = 2, 5


class Ledger(nn.Module):
    """Books each query to the nearest image, and notes when that image was first misclassified within eps."""

    def __init__(self, subject: Subject, eps: float) -> None:
        super().__init__()
        self.subject, self.eps = subject, eps
        self.spent = [0] * len(subject.images)
        self.needed: list[int | None] = [None] * len(subject.images)
        self.seconds = 0.0

    @torch.no_grad()
    def forward(self, points: Tensor) -> Tensor:
        started, subject = time.process_time(), self.subject
        logits = subject.forward(points)
        owners = torch.cdist(points.flatten(1), subject.images.flatten(1)).argmin(1)
        sizes = (points - subject.images[owners]).flatten(1).double().norm(ORDERS[subject.norm], 1)
        failed = (sizes <= self.eps * (1 + 1e-4)) & (logits.argmax(1) != subject.labels[owners])
        for owner, fails in zip(owners.tolist(), failed.tolist(), strict=True):
            self.spent[owner] += 1
            if fails and self.needed[owner] is None:
                self.needed[owner] = self.spent[owner]
        self.seconds += time.process_time() - started
        return logits


@dataclasses.dataclass(frozen=True)
class Bill:
    needed: list[int]
    """The queries of each broken image."""
    attacked: int
    total: int
    """Every query, those on survivors and a tool's probes included."""
    overhead: float = 0
    """CPU seconds outside the model."""

    def __str__(self) -> str:
        needed = self.needed or [math.nan]
        return (
            f"broke {len(self.needed)} of {self.attacked}; queries per failure: mean {statistics.mean(needed):.1f}, "
            f"median {statistics.median(needed):g}; per attacked image {self.total / self.attacked:.1f}"
        )


def billed(subject: Subject, eps: float, attack: Callable[[Ledger], object], *, rechecks: bool = False) -> Bill:
    """With `rechecks`, queries on an image that is already broken are free: the peer ends by scoring its results."""
    ledger, started = Ledger(subject, eps).eval(), time.process_time()
    attack(ledger)
    overhead = time.process_time() - started - ledger.seconds
    costs = [(rechecks and needed) or spent for needed, spent in zip(ledger.needed, ledger.spent, strict=True)]
    return Bill([needed for needed in ledger.needed if needed], len(costs), sum(costs), overhead)


def peer_square(subject: Subject, eps: float, queries: int, area: float, cache: Path | None) -> Bill:
    key = f"{subject.name} {len(subject.images)} {subject.images.sum():.0f} {subject.norm} {eps:.5f} {queries} {area}"
    # Its count leaves out the clean image and the starting point.
    settings = {"n_queries": queries - 2, "eps": eps, "p_init": area, "resc_schedule": False, "device": "cpu"}

    def attack(model: Ledger) -> None:
        SquareAttack(model, subject.norm.capitalize(), **settings).perturb(subject.images, subject.labels)

    return Bill(**cached(cache, key, lambda: dataclasses.asdict(billed(subject, eps, attack, rechecks=True))))


def ours(subject: Subject, eps: float, **options: object) -> Bill:
    data = subject.images, subject.labels
    return billed(
        subject, eps, lambda model: brinell.attack(model, *data, eps, norm=subject.norm, access="scores", **options)
    )


def against_square(bills: Sequence[Bill], peers: Sequence[Bill], saving: int) -> bool:
    """The peer's best starting size is taken for each figure apart."""
    broken, most = statistics.mean(len(bill.needed) for bill in bills), max(len(peer.needed) for peer in peers)
    total, least = statistics.mean(bill.total for bill in bills), min(peer.total for peer in peers)
    return all(
        [
            verdict("Square's success", f"{broken:g} broken against {most}", broken >= most),
            verdict(f"1/{saving} of Square's queries", f"{least / total:.2f} times fewer", total * saving <= least),
        ]
    )


def against_paper(bills: Sequence[Bill], method: str, subject: Subject, eps: float, queries: int) -> bool:
    torch.manual_seed(0)
    needed, count = (
        published(method, subject.forward, subject.images, subject.labels, eps, queries),
        len(subject.images),
    )
    print(f"{method} as published: {Bill(needed, count, sum(needed) + (count - len(needed)) * queries)}")
    broken = statistics.mean(len(bill.needed) for bill in bills)
    error = 2 * math.sqrt(sum(some * (1 - some / count) for some in (broken, len(needed))))
    return verdict("the published success", f"{broken:g} broken against {len(needed)}", broken >= len(needed) - error)


def make_parser() -> argparse.ArgumentParser:
    parser = outsider_parser("outsider_scores", __doc__, ORDERS, queries=1000)
    parser.add_argument("--surrogates", nargs="*", default=[], help="the same kinds of name as --model")
    parser.add_argument("--method", default="auto", help="auto, nes, bandits or transfer")
    parser.add_argument("--areas", type=float, nargs="*", default=[0.1, 0.05, 0.02], help="Square's starting sizes")
    parser.add_argument("--seeds", type=int, default=1, help="runs of Brinell")
    return parser


def main() -> int:
    given = make_parser().parse_args()
    torch.set_num_threads(1)
    subject, eps = chosen_subject(given), parse_eps(given.eps, given.norm)
    surrogates = [model_spec(given.shared, name) for name in given.surrogates]

    peers, bills = [], []
    for area in given.areas if given.method == "auto" else ():
        peers.append(peer_square(subject, eps, given.queries, area, given.cache))
        print(f"Square from {area:g}: {peers[-1]}", flush=True)
    options = {"method": given.method, "queries": given.queries, "surrogate": surrogates}
    for seed in range(given.seeds):
        bills.append(ours(subject, eps, seed=seed, **options))
        print(f"{given.method}, seed {seed}: {bills[-1]}; {bills[-1].overhead:.1f} s outside the model", flush=True)
    if given.method in ("nes", "bandits") and given.norm == "linf":
        return int(not against_paper(bills, given.method, subject, eps, given.queries))
    if not (peers and bills):
        return 0
    return int(not against_square(bills, peers, SAVING_WITH_SURROGATES if given.surrogates else SAVING))


if __name__ == "__main__":
    sys.exit(main())
