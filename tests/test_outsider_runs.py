"""The outsider's view in a run: its limits, its figures, and its place in the verdict."""

import csv
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

import brinell
from brinell.attacks import lineup
from brinell.attacks.engine import Engine
from brinell.config import make_config
from brinell.errors import InputError
from brinell.evaluation.estimate import expected_queries
from brinell.evaluation.query_plan import query_plan
from brinell.evaluation.setup import set_up
from brinell.evaluation.shifted import set_up_shifted
from tests.linear import Linear
from tests.serving import Server
from tests.test_outsider import Counting

TINY = {"shape": (1, 4, 4)}


def evaluate(model, forward=None, **options):
    return brinell.evaluate(forward or model, model.data, **{"eps": model.eps, "only": "adversarial"} | options)


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_a_restricted_run_keeps_to_its_queries_and_claims_no_worst_case(access, tmp_path):
    counting = Counting(model := Linear(count=10, **TINY))
    options = {"eps": [1e-4, 0.01, 0.2], "only": "adversarial", "access": access, "queries": 90, "confidence": 0.6}
    options["costs"] = {(0, 1): 5, (1, 2): 4}
    with set_up(counting, model.data, make_config(options)) as setup:
        most = expected_queries(setup) + counting.count
    counting.asked.clear()
    results = evaluate(model, counting, out=tmp_path, **options)
    summary = results.summary
    assert counting.count <= most
    assert (summary.status, summary.adversarial.audit, summary.black_box.access) == ("done", None, access)
    assert all(point.robust >= (model.distances > point.eps).sum() for point in summary.adversarial.curve)
    assert "not the worst case" in summary.cautions[0]
    assert [view.name for view in summary.verdict.views] == ["clean", "black-box"]
    assert "This is not the worst case" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="differs in its queries"):
        evaluate(model, counting, out=tmp_path, **options | {"queries": 91})


def test_the_figures_agree_with_the_curve():
    model = Linear(count=12, classes=2, **TINY)
    summary = evaluate(model, access="scores", queries=300).summary
    figures, (point,) = summary.black_box, summary.adversarial.curve
    assert point.robust == sum(model.survivors) == 12 - figures.scores.success.count
    counts = np.array([at.success.count for at in figures.scores.by_queries])
    assert (np.diff(counts) >= 0).all()
    within_median = [
        at.success.count for at in figures.scores.by_queries if at.queries >= figures.scores.median_queries
    ]
    assert within_median[0] >= point.broken / 2
    assert figures.labels_only.with_labels == figures.labels.success.count <= point.broken


def test_a_default_run_tests_a_sample_at_a_bounded_cost(tmp_path):
    model = Linear(count=50, **TINY)
    summary = evaluate(model, out=tmp_path).summary
    figures = summary.black_box
    assert (figures.scores.images, figures.labels.images) == (32, 32)
    assert figures.scores.spent + figures.labels.spent <= 10_000
    assert 0 < figures.beside_white_box.black_box <= figures.beside_white_box.white_box
    assert (summary.adversarial.findings, summary.verdict.views[1].sample) == ([], True)
    assert "Attack success by queries" in (tmp_path / "report.html").read_text()


def test_black_box_beating_white_box_is_masking_and_counts_in_the_curve(monkeypatch):
    monkeypatch.setattr(lineup, "Engine", type("Lazy", (Engine,), {"run": lambda self: self}))
    model = Linear(count=12, classes=2, **TINY)
    summary = evaluate(model, effort="quick", queries=100).summary
    assert summary.adversarial.curve[0].broken == summary.black_box.beside_white_box.only_black_box > 2
    assert ([finding.kind for finding in summary.adversarial.findings], summary.status) == (
        ["black-box"],
        "inconclusive",
    )


def test_few_queries_never_clear_a_model_that_white_box_breaks():
    model = Linear(count=30, classes=2)
    eps = 1.01 * float(model.distances.max())
    black, white = evaluate(model, eps=eps, exposure="partner", floor=0.1, queries=5).summary.verdict.views[1:]
    assert (white.standing, black.right.interval[0] > 0.1, black.standing) == ("fails", True, "unsure")


def test_a_surrogate_is_part_of_what_a_run_is(tmp_path):
    model, options = Linear(count=4, **TINY), {"out": tmp_path, "access": "labels", "queries": 20}
    evaluate(model, surrogate=Linear(**TINY), **options)
    assert evaluate(model, surrogate=Linear(**TINY), **options).summary.reused
    with pytest.raises(InputError, match="differs in its surrogates"):
        evaluate(model, surrogate=Linear(seed=1, **TINY), **options)


def test_labels_show_where_unknown_inputs_fall_and_no_confidence(tmp_path):
    model, unknown = Linear(count=6, **TINY), Linear(count=9, seed=1, **TINY).images
    options = {"only": "ood", "access": "labels", "ood": {"odd": unknown}, "train": model.data, "confidence": 0.5}
    summary = evaluate(model, out=tmp_path, **options).summary
    counts = {given.name: given.count for given in summary.ood_labels["odd"].classes}
    assert counts == Counter(map(str, model(unknown).argmax(1).tolist()))
    assert (summary.ood, summary.ood_detection.scores, summary.ood_detection.rejection) == ({}, {}, None)
    page = (tmp_path / "report.html").read_text()
    assert "A label alone shows no confidence" in page
    assert "AUROC" not in page
    assert "% confidence," not in page
    assert {row["confidence"] for row in csv.DictReader((tmp_path / "images.csv").open())} == {"nan"}


def test_a_client_with_scores_reads_no_features():
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    images = Linear(count=30, **TINY).images
    data = images, model(images).argmax(1)
    white, seen = (
        brinell.evaluate(model, data, only="ood", train=data, access=access, allow_chance=True).summary.ood_detection
        for access in ("white-box", "scores")
    )
    assert "knn" in white.scores
    assert (seen.features, [*seen.scores]) == (None, ["softmax", "max-logit", "energy", "entropy"])
    assert "hidden from a client" in seen.left_out["knn"]


@pytest.mark.parametrize("surrogate", ["absent.onnx", Linear(classes=4, **TINY)])
def test_a_bad_surrogate_is_refused_by_a_check_and_before_a_run_writes(surrogate, tmp_path):
    model = Linear(count=4, **TINY)
    with pytest.raises(InputError, match="surrogate"):
        brinell.check(model, model.data, surrogate=surrogate)
    with pytest.raises(InputError, match="surrogate"):
        evaluate(model, surrogate=surrogate, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_trust_covers_a_surrogate(tmp_path):
    model, options = Linear(count=4, **TINY), {"access": "labels", "method": "transfer", "surrogate": tmp_path / "s.pt"}
    torch.save(model, options["surrogate"])
    with pytest.raises(InputError, match="add --trust"):
        brinell.attack(model, *model.data, 0.2, **options)
    assert brinell.attack(model, *model.data, 0.2, trust=True, **options).success_rate() == 1


def test_a_served_shifted_set_gets_the_same_queries():
    model = Linear(count=4, **TINY)
    with Server(model) as server:
        config = make_config({"only": "adversarial", "shifted": model.data, "budget": 2000})
        with set_up(server.v2, model.data, config) as first, set_up_shifted(server.v2, first) as second:
            assert query_plan(second).limit == query_plan(first).limit < 2000 / 8
