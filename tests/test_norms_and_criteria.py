import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import optimize

import brinell
from brinell.core.norms import NORMS
from tests import exact
from tests.linear import Linear

pytestmark = pytest.mark.filterwarnings("ignore:eps .* is tiny")

MODELS = st.builds(
    Linear,
    classes=st.sampled_from([2, 3, 10, 25]),
    count=st.integers(8, 14),
    shape=st.sampled_from([(3, 6, 6), (1, 5, 9), (3, 8, 4)]),
    scale=st.sampled_from([1e-4, 1.0, 1e4]),
    seed=st.integers(0, 1000),
)


def splitting_radius(distances):
    """The middle of the widest gap between two images' distances."""
    ordered = distances[(distances > 0) & distances.isfinite()].sort().values.tolist()
    assume(len(ordered) > 2)
    low, high = max(itertools.pairwise(ordered[:-1]), key=lambda gap: gap[1] - gap[0])
    assume(high > 1.02 * low)
    return (low + high) / 2


def assert_exact(model, norm, distances, **criterion):
    eps = splitting_radius(distances)
    result = brinell.attack(model, *model.data, eps, norm=norm, **criterion)
    assert result.robust().tolist() == (distances > eps).tolist()
    sizes = (result.adversarial - model.images).flatten(1).double().norm(NORMS[norm].order, 1)
    assert sizes.max() <= eps + 1e-6
    assert 0 <= result.adversarial.min() <= result.adversarial.max() <= 1
    return result


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=10)
@given(MODELS)
def test_untargeted_attacks_are_exact(norm, model):
    assert_exact(model, norm, exact.distances(model, norm))


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=8)
@given(MODELS)
def test_targeted_attacks_are_exact(norm, model):
    result = assert_exact(model, norm, exact.distances(model, norm, [1]), target=1)
    assert result.attacked.tolist() == (model.labels != 1).tolist()
    assert (result.prediction[~result.robust()] == 1).all()


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=8)
@given(MODELS)
def test_evasion_is_exact(norm, model):
    classes = len(model.weight)
    benign, malicious = [*range(0, classes, 3)], [*range(1, classes, 3)]
    spared = ~torch.isin(model.labels, torch.tensor(malicious))
    distances = exact.distances(model, norm, benign).masked_fill(spared, torch.inf)
    result = assert_exact(model, norm, distances, benign=benign, malicious=malicious)
    assert result.attacked.tolist() == (~spared).tolist()


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=8)
@given(st.sampled_from([2, 3, 10]), st.sampled_from([0.3, 0.6, 0.9]), st.sampled_from([8, 30]), st.integers(0, 1000))
def test_confidence_attacks_are_exact(norm, classes, confidence, scale, seed):
    model = Linear(classes, 12, (1, 2, 4), scale, seed)
    assert_exact(model, norm, exact.confidence_distances(model, norm, confidence), confidence=confidence)


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_every_point_of_a_curve_is_exact_in_other_norms(linear, norm):
    distances = exact.distances(linear, norm)
    grid = [float(distances.quantile(share, interpolation="midpoint")) for share in (0.1, 0.3, 0.6, 0.9)]
    run = brinell.evaluate(linear, linear.data, norm=norm, eps=grid, only="adversarial")
    assert [point.robust for point in run.summary.adversarial.curve] == [int((distances > eps).sum()) for eps in grid]
    assert (run.distances >= distances.numpy() * 0.999).all()
    last = run.summary.adversarial.curve[-1]
    assert 0.8 * last.broken <= last.broken_8bit <= last.broken


@pytest.mark.parametrize("norm", ["l2", "l1"])
@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0.05, 3), st.sampled_from([0.1, 1, 5]))
def test_a_projection_is_the_nearest_point_in_ball_and_box(norm, seed, eps, spread):
    dice = torch.Generator().manual_seed(seed)
    image = (torch.rand(1, 1, 3, 4, generator=dice) * 1.4 - 0.2).clamp(0, 1)
    change = spread * torch.randn(image.shape, generator=dice)
    found = (NORMS[norm].project(image + change, image, torch.tensor([eps])) - image).flatten().double().numpy()
    wanted, order = change.abs().flatten().double().numpy(), NORMS[norm].order
    best = optimize.minimize(
        lambda move: ((move - wanted) ** 2).sum() / 2,
        np.zeros(12),
        jac=lambda move: move - wanted,
        bounds=[(0, room) for room in (1 - image).where(change > 0, image).flatten().tolist()],
        constraints={"type": "ineq", "fun": lambda move: eps**order - (move**order).sum()},
        tol=1e-12,
    )
    assert np.linalg.norm(found, order) <= eps
    assert found == pytest.approx(best.x * change.sign().flatten().numpy(), abs=2e-4)


def test_a_target_out_of_reach_fails_although_another_class_is_in_reach():
    model = Linear(classes=3)
    with torch.no_grad():
        model.bias[2] -= 1000
    labels = model(model.images).argmax(1)
    assert not brinell.attack(model, model.images, labels, 0.2).robust().any()
    assert brinell.attack(model, model.images, labels, 0.2, target=2).success_rate() == 0


def test_each_image_may_have_its_own_target(linear):
    targets = torch.cat([linear.labels[:10], (linear.labels[10:] + 1) % 3])
    result = brinell.attack(linear, *linear.data, 0.25, target=targets)
    assert result.prediction.tolist() == targets.tolist()
    assert (result.attacked.sum(), result.success_rate()) == (30, 1)
    assert brinell.attack(linear, *linear.data, 0.25, target=linear.labels).success_rate() is None


def test_classes_are_named_and_the_target_class_leaves_the_denominator(linear):
    options = {"classes": ["ID card", "passport", "licence"], "eps": 0.25, "only": "adversarial"}
    figures = brinell.evaluate(linear, linear.data, target="Passport", **options).summary.adversarial
    others = int((linear.labels != 1).sum())
    assert (figures.attacked, figures.curve[0].broken, figures.curve[0].asr) == (others, others, 1)
    assert "'passport'" in figures.attack.success
    figures = brinell.evaluate(linear, linear.data, benign="id_card", malicious=2, **options).summary.adversarial
    assert figures.attacked == figures.curve[0].broken == int((linear.labels == 2).sum())


@pytest.mark.parametrize("criterion", [None, "confidence"])
def test_accuracy_is_given_with_and_without_a_threshold_that_is_set(criterion):
    model = Linear(classes=2)
    options = {"eps": model.eps, "only": "adversarial", "confidence": 0.8, "criterion": criterion}
    (point,) = brinell.evaluate(model, model.data, **options).summary.adversarial.curve
    confident = int((exact.distances(model, "linf", lead=math.log(4)) > model.eps).sum())
    assert (point.robust_plain, point.robust_confident) == (sum(model.survivors), confident)
    assert confident < sum(model.survivors)
    assert point.robust == (confident if criterion else sum(model.survivors))


@pytest.mark.filterwarnings("default")
def test_an_eps_meant_for_linf_gets_a_note_in_l2(linear):
    with pytest.warns(UserWarning, match="8/255 is tiny for L2"):
        brinell.attack(linear, *linear.data, "8/255", norm="l2")
    summary = brinell.evaluate(linear, linear.data, norm="L2", eps="8/255", only="adversarial").summary
    assert any("tiny for L2" in caution for caution in summary.cautions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "targeted"}, "add --target"),
        ({"malicious": 1}, "add --benign"),
        ({"target": 1, "benign": 2}, "--target has no meaning"),
        ({"target": 3}, "number up to 2"),
        ({"target": [0, 1]}, "targets have shape"),
        ({"target": [7] * 40}, "number the targets"),
        ({"benign": [0, 1], "malicious": [1]}, "both --benign and --malicious"),
        ({"benign": [0, 1, 2]}, "Every class"),
        ({"target": 1, "confidence": 0.5}, "no meaning for the targeted"),
        ({"method": ["pgd", "fab"], "steps": 5}, "With several attacks"),
        ({"method": "auto:steps=5"}, "--effort"),
    ],
)
def test_a_criterion_that_makes_no_sense_is_refused(linear, options, message):
    with pytest.raises(brinell.InputError, match=message):
        brinell.attack(linear, *linear.data, 0.1, **options)
