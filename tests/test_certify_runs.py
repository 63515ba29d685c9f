"""--certify in a run: the band, the gaps, and the error when a proof meets an attack."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import brinell
from brinell import InputError
from brinell.certification.layers import Dense


def run(model, data, **options):
    return brinell.evaluate(model, data, **{"only": "adversarial", "effort": "quick", "certify": True} | options)


def counts(summary):
    return [p.certified for p in summary.certified.curve], [p.robust for p in summary.adversarial.curve]


def test_the_band_closes_on_a_linear_model(linear, tmp_path):
    grid = [0, linear.eps / 2, linear.eps, 0.2]
    summary = run(linear, linear.data, eps=grid, out=tmp_path).summary
    exact = [int((linear.distances > eps).sum()) for eps in grid]
    assert counts(summary) == (exact, exact)
    assert (summary.status, summary.certified.checked) == ("done", 3)
    assert next(item.met for item in summary.checklist if item.topic == "certification")
    assert 'id="band"' in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="certification"):
        run(linear, linear.data, eps=grid, out=tmp_path, certify=False)


def test_a_target_is_certified_where_other_classes_are_in_reach(linear):
    logits, weight = linear(linear.images).detach(), linear.weight.detach()
    margins = logits.gather(1, linear.labels[:, None])[:, 0] - logits[:, 0]
    exact = (margins > linear.eps * (weight[linear.labels] - weight[0]).abs().sum(1)) | (linear.labels == 0)
    certified, robust = counts(run(linear, linear.data, eps=linear.eps, target=0).summary)
    assert sum(linear.survivors) < certified[0] == exact.sum() <= robust[0]


def test_confidence_is_certified(convnet):
    model, images, labels = convnet
    sharp = nn.Sequential(model, nn.Linear(5, 5, bias=False))
    sharp[1].weight.data = torch.eye(5) * 1.5 / model(images).topk(2).values.diff().abs().median().detach()
    plain, confident = (
        counts(run(sharp, (images[:20], labels[:20]), eps=0.001, **options).summary)
        for options in ({}, {"criterion": "confidence", "confidence": 0.6})
    )
    assert 0 < confident[0][0] <= confident[1][0] < plain[0][0]


def test_an_unsound_rule_is_a_loud_error(linear, tmp_path, monkeypatch, cli, save_factory):
    monkeypatch.setattr(Dense, "transposed", lambda self, rows, shapes: [rows @ self.weight.T / 4])
    np.savez(
        tmp_path / "data.npz", images=(linear.images * 255).round().byte().permute(0, 2, 3, 1), labels=linear.labels
    )
    model, *weights = save_factory(linear)
    options = "--only", "adversarial", "--effort", "quick", "--eps", linear.eps, "--out", tmp_path / "run"
    status, printed, _ = cli("evaluate", model, tmp_path / "data.npz", *weights, "--certify", *options)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert status == 3
    assert "both certified and broken" in " ".join(printed.split())
    assert summary["certified"]["contradictions"]
    assert summary["certified"]["curve"] == []


@pytest.mark.parametrize(
    ("front", "options", "reason"),
    [(nn.Tanh(), {}, "tanh in 0 (Tanh)"), (nn.Identity(), {"access": "scores"}, "not its weights")],
)
def test_a_model_without_bounds_gets_a_stated_gap(linear, front, options, reason):
    model = nn.Sequential(front, linear)
    summary = run(model, (linear.images[:4], model(linear.images[:4]).argmax(1)), eps=0.001, **options).summary
    assert reason in summary.certified.obstacle
    assert summary.certified.curve == []
    assert any(reason in gap for gap in summary.not_tested)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "natural"}, "add adversarial to --only"),
        ({"norm": "l1"}, "L-inf and L2 only"),
        ({"draws": 100}, "add --sigma"),
        ({"norm": "l2", "eps": 0.5, "sigma": 0.25, "draws": 100}, r"0\.375 at most"),
    ],
)
def test_what_cannot_be_certified_is_refused(linear, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(linear, linear.data, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_smoothing_is_a_figure_of_its_own(linear, tmp_path):
    labels = linear.labels.clone()
    labels[linear.distances.argmax()] += 1
    summary = run(linear, (linear.images, labels % 3), norm="l2", eps=[0.05, 0.1, 3], sigma=0.1, out=tmp_path).summary
    smoothed = summary.smoothed
    assert summary.certified is None
    assert [point.eps for point in smoothed.curve] == [0, 0.05, 0.1]
    assert smoothed.settings.out_of_reach == (3,)
    assert smoothed.wrong == 1
    assert smoothed.curve[0].certified + smoothed.abstained + smoothed.wrong == 40
    assert smoothed.curve[0].certified > smoothed.curve[2].certified > 0
    assert "brinell.Smoothed(model, sigma=0.1)" in (tmp_path / "report.html").read_text()
