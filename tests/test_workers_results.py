"""The stored rows depend neither on who did the tasks, nor on their order, nor on stops."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits
from torch import nn

import brinell
from brinell.evaluation.task import Task
from brinell.execution import rounds
from brinell.progress import silent
from brinell.store.database import open_store
from brinell.store.records import Attacked, Measure
from tests.linear import Linear
from tests.workers import CHEAP, Shuffling, contents, ready, small_net, stored, stored_with_stops


class Rounding(nn.Module):
    def forward(self, images):
        return (images * 15).round() / 15


class Noise(nn.Module):
    def forward(self, images):
        return images + 0.002 * torch.randn_like(images)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(
        "brinell.evaluation.task.shards", lambda count, _: [range(count // 2), range(count // 2, count)]
    )


@pytest.mark.parametrize("front", [Rounding(), Noise()], ids=["masked", "random"])
def test_workers_and_stops_change_no_row(small_shards, front):
    model, data = small_net(6, front)
    options = CHEAP | {"only": "adversarial,natural", "queries": 216 if isinstance(front, Noise) else 24}
    alone = stored(model, data, **options)
    assert stored(model, data, Shuffling(1), **options) == alone
    assert stored_with_stops(model, data, **options) == alone


def test_detectors_and_copies_are_right_with_workers_and_stops(small_shards):
    model, (images, labels) = small_net(60)
    options = {"only": "ood", "train": (images[10:], labels[10:]), "ood": 1 - images[:9]}
    data, crew = (images[:20], labels[:20]), Shuffling(0)
    alone = stored(model, data, **options)
    assert any("knn" in row.name for row in alone["Measure"])
    assert stored(model, data, crew, **options) == alone
    assert stored_with_stops(model, data, **options) == alone


def test_no_data_set_is_sent_with_the_model():
    model, (images, labels) = small_net(3000)
    crew, options = Shuffling(0), CHEAP | {"only": "natural", "limit": 8, "shifted": (images, labels), "ood": images}
    stored(model, (images, labels), crew, **options)
    assert len(crew.package) < images.numel() / 4


def overlapping_plan(spans):
    """Each task writes what it was shown of the round before, so a row from its own round would show."""

    def first(work):
        work.setup.prepared.model.logits(work.batch.images[:1])
        work.piece.rows += [Attacked(at, 1.0, 1.0, -1) for at in work.batch.ids]

    def second(work):
        work.setup.prepared.model.logits(work.batch.images[:1])
        for at in work.batch.ids:
            work.piece.rows += [Attacked(at, work.so_far.attacked[at].distance / 2, 1.0, work.piece.shard)]
            work.piece.rows += [Measure(f"seen by {work.piece.shard}", at, work.so_far.attacked[at].distance)]

    later = [Task("second", second, "", shard, range(start, start + 3)) for shard, start in enumerate(spans)]
    return [lambda *_: [Task("first", first, "", 0, range(10))], lambda *_: later]


@settings(max_examples=5)
@given(st.lists(st.integers(0, 7), min_size=2, max_size=5), st.integers(0, 100))
def test_a_round_sees_only_earlier_rounds_and_its_last_task_wins(spans, seed):
    linear = Linear(count=10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "rounds", lambda _: overlapping_plan(spans))
        spread, stopped = stored(linear, linear.data, Shuffling(seed)), stored_with_stops(linear, linear.data)
    last = {at: shard for shard, start in enumerate(spans) for at in range(start, start + 3)}
    assert spread["Attacked"] == [Attacked(at, 0.5 if at in last else 1, 1, last.get(at, -1)) for at in range(10)]
    assert {row.value for row in spread["Measure"]} == {1}
    assert stopped == spread


def test_searches_go_first_and_bad_photos_fill_the_wait_for_the_audit(small_shards):
    model, data = small_net(4)
    stored(model, data, crew := Shuffling(0, size=1), **CHEAP | {"eps": 0.001, "effort": "standard"})
    stages = [stage for stage, _ in crew.given]
    assert stages[0] == "adversarial"
    assert stages.index("audit") < stages.index("natural")


def test_a_finished_run_needs_no_worker(linear):
    with ready(linear, linear.data, **CHEAP) as (setup, digests), open_store(None, write=True) as store:
        rounds.run_rounds(setup, digests, store, silent)
        before = contents(store)
        rounds.run_rounds(setup, digests, store, silent, crew=object())
        assert contents(store) == before


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]


def test_tasks_run_on_the_threads_of_the_settings_and_the_callers_come_back(linear):
    seen, usual = set(), torch.get_num_threads()
    linear.register_forward_hook(lambda *_: seen.update([torch.get_num_threads(), *blas_threads()]))
    try:
        torch.set_num_threads(3)
        with threadpool_limits(2, "blas"):
            brinell.evaluate(linear, linear.data, only="ood", limit=2)
        assert (seen, torch.get_num_threads()) == ({1}, 3)
        brinell.evaluate(linear, linear.data, only="ood", limit=2, threads=2)
        assert seen == {1, 2}
    finally:
        torch.set_num_threads(usual)
