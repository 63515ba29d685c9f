"""Runs without a report, and workers without processes."""

import pickle
import random
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch
from torch import nn

from brinell.config import Config
from brinell.evaluation.header import make_header
from brinell.evaluation.setup import set_up
from brinell.execution.crew import Lost
from brinell.execution.rounds import read_digests, run_rounds
from brinell.execution.worker import Worker
from brinell.models.isolation import on_threads
from brinell.progress import silent
from brinell.store import records
from brinell.store.database import open_store

CHEAP = {"eps": 0.01, "effort": "quick", "queries": 24, "corruptions": "brightness"}
_ROWS = (records.Answer, records.Attacked, records.Measure, records.Blob, records.Corrupted, records.Picture)


class Shuffling:
    """Finishes its tasks in a random order, on two workers that know only their package, and loses some."""

    def __init__(self, seed, size=4):
        self.dice, self.size, self.orders, self.given = random.Random(seed), size, {}, []

    def brief(self, package):
        self.package, self.workers = package, [Worker(package), Worker(package)]

    def has_room(self):
        return len(self.orders) < self.size

    def give(self, key, order):
        assert self.has_room()
        self.orders[key] = order
        self.given.append(key)

    def news(self, _seconds):
        if self.orders:
            order = self.orders.pop(key := self.dice.choice([*self.orders]))
            lost = self.dice.random() < 0.2
            yield key, Lost() if lost else pickle.loads(self.dice.choice(self.workers).carry_out(order, lambda _: None))


@contextmanager
def ready(model, data, **options):
    with on_threads(1), set_up(model, data, Config(**options)) as setup:
        digests = read_digests(setup, silent)
        make_header(setup, digests, 0)
        yield setup, digests


def contents(store):
    found = {kind.__name__: store.rows(kind) for kind in _ROWS}
    return found | {"pieces": [replace(piece, seconds=0) for piece in store.pieces()]}


def stored(model, data, crew=None, **options):
    with ready(model, data, **options) as (setup, digests), open_store(None, write=True) as store:
        run_rounds(setup, digests, store, silent, crew)
        return contents(store)


def stored_with_stops(model, data, **options):
    """A new set-up, as in a new process, after every piece."""
    with open_store(None, write=True) as store:
        while True:
            before = sum(piece.passes > 0 for piece in store.pieces())

            def stop(*_, before=before):
                if sum(piece.passes > 0 for piece in store.pieces()) > before:
                    raise KeyboardInterrupt

            with ready(model, data, **options) as (setup, digests), suppress(KeyboardInterrupt):
                run_rounds(setup, digests, store, stop)
                return contents(store)


def small_net(count, front=None):
    """A network, and images that it labels itself."""
    torch.manual_seed(0)
    layers = [front or nn.Identity(), nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)]
    model, images = nn.Sequential(*layers).eval(), torch.randint(256, (count, 3, 8, 8)) / 255
    with torch.no_grad():
        model[-1].bias -= model(images).mean(0)
        return model, (images, model(images).argmax(1))
