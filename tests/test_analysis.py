import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

import brinell
from brinell.analysis.natural.knee import find_knee
from brinell.analysis.statistics import auroc, wilson
from brinell.eps import format_eps, parse_eps, within
from brinell.report.wording import percent
from tests.linear import Linear

SCORES = st.lists(st.integers(0, 8), min_size=1, max_size=30).map(np.array)


@given(st.integers(1, 2000), st.floats(0, 1))
def test_intervals_match_scipy(total, share):
    count = round(share * total)
    expected = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert wilson(count / total, total) == pytest.approx(tuple(expected))


@given(SCORES, SCORES)
def test_auroc_matches_scikit_learn(known, unknown):
    area, (low, high) = auroc(known, unknown)
    assert area == pytest.approx(roc_auc_score([1] * len(known) + [0] * len(unknown), [*known, *unknown]))
    assert 0 <= low <= area <= high <= 1
    assert low < high


def test_the_auroc_interval_covers_the_truth():
    dice, truth = np.random.default_rng(0), stats.norm.cdf(1.5 / np.sqrt(2))
    intervals = [auroc(dice.normal(1.5, 1, 60), dice.normal(0, 1, 40))[1] for _ in range(1000)]
    assert 0.93 < np.mean([low <= truth <= high for low, high in intervals]) < 0.975


@pytest.mark.parametrize(("unknown", "area", "confident"), [(30.0, 1.0, 5), (50.0, 0.5, 5), (2.0, 1.0, 0)])
def test_unknown_inputs_with_saturated_and_tied_scores(unknown, area, confident):
    model = lambda x: torch.stack([x.mean((1, 2, 3)) * 100, torch.zeros(len(x))], 1)  # noqa: E731
    images, others = torch.full((5, 1, 2, 2), 0.5), torch.full((5, 1, 2, 2), unknown / 100)
    found = brinell.evaluate(model, (images, [0] * 5), ood=others, only="ood").summary.ood["unknown"]
    assert (found.auroc, found.confident.count, found.known_confident.count) == (area, confident, 5)


@pytest.mark.parametrize(
    ("counts", "knee"),
    [
        ([90, 90, 89, 88, 50, 20, 10], 3),
        ([90, 88, 70, 45, 20, 12, 10], 1),
        ([90, 30, 15, 10, 10, 10, 10], 0),
        ([90, 90, 90, 90, 90, 90, 20], 5),
        ([90, 90, 89, 88, 87, 86, 85], None),
        ([39, 38, 37, 36, 35, 34, 34], None),
        ([6, 6, 6, 6, 5, 5, 4], None),
        ([0, 0, 0, 0, 0, 0, 0], None),
    ],
)
def test_knee(counts, knee):
    assert find_knee(range(7), np.arange(100)[:, None] < np.array(counts)) == knee


def test_brightness_has_a_knee_on_the_side_that_fails():
    model = lambda x: torch.stack([x.mean((1, 2, 3)), torch.full((len(x),), 0.42)], 1)  # noqa: E731
    sweep = brinell.evaluate(model, (torch.full((9, 3, 8, 8), 0.5), [0] * 9), only="natural").summary.natural
    assert [point.correct for point in sweep["brightness"].curve] == [0, 0, 9, 9, 9, 9, 9]
    assert (sweep["brightness"].knees, sweep["brightness"].knee) == ({"down": -0.1, "up": None}, -0.1)
    assert sweep["gaussian_blur"].knee is None


def test_success_divides_by_the_images_that_were_right():
    model = Linear(count=50)
    labels = torch.cat([(model.labels[:10] + 1) % 3, model.labels[10:]])
    summary = brinell.evaluate(model, (model.images, labels), eps=["8/255", "8.9/255"], only="adversarial").summary
    broken = [int((model.distances[10:] <= level / 255).sum()) for level in (8, 8.9)]
    assert [(p.robust, p.asr) for p in summary.adversarial.curve] == [(40 - n, n / 40) for n in broken]
    assert [p.broken_8bit for p in summary.adversarial.curve] == [broken[0], broken[0]]


@pytest.mark.parametrize(("eps", "warned"), [("0.05,0.1", True), ("0,0.05", True), ("8/255,0.1", False)])
def test_a_sweep_of_visible_changes_alone_gets_a_caution(linear, eps, warned):
    summary = brinell.evaluate(linear, linear.data, eps=eps, only="adversarial", effort="quick").summary
    assert any("a change that can be seen" in caution for caution in summary.cautions) == warned


@pytest.mark.parametrize(("folder", "warned"), [("Train", True), ("ids_val2", True), ("train/interval-trains", False)])
def test_a_set_named_for_training_or_validation_gets_a_caution(linear, save_folders, folder, warned):
    summary = brinell.evaluate(linear, save_folders(linear, "012", folder), only="natural", corruptions="fog").summary
    assert any("trained or chosen on these images" in caution for caution in summary.cautions) == warned


def test_success_is_undefined_when_no_image_was_right(tmp_path):
    model = Linear(count=5)
    summary = brinell.evaluate(model, (model.images, (model.labels + 1) % 3), out=tmp_path).summary
    assert {(point.robust, point.asr) for point in summary.adversarial.curve} == {(0, None)}
    assert "undefined" in (tmp_path / "report.html").read_text()


@given(st.floats(0, 1, width=32), st.integers(1, 64))
def test_a_float32_step_of_eps_is_within_eps_and_a_larger_one_is_not(pixel, level):
    eps, start = level / 255, torch.tensor(pixel)
    step = float(((start + eps).clamp(max=1) - start).abs())
    assert within(step, eps)
    assert not within(eps * 1.001, eps)


@pytest.mark.parametrize("text", ["8/255", "0.25/255", "0.1", "0.05", "0.3", "0"])
def test_eps_is_shown_as_it_was_typed(text):
    assert format_eps(parse_eps(text)) == text


def test_rounding_never_turns_some_into_none_or_all():
    assert [percent(share) for share in (0, 0.0001, 0.9999, 1)] == ["0%", "0.1%", "99.9%", "100%"]
