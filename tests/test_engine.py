import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyautoattack import AutoAttack
from torch import nn

import brinell
from benchmarks.subjects import Counted
from brinell.attacks.windows import Windows
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import NORMS
from brinell.core.search import Search
from tests.linear import Linear

LINEAR_MODELS = st.builds(
    Linear,
    classes=st.sampled_from([2, 3, 10, 40]),
    count=st.integers(6, 40),
    shape=st.sampled_from([(3, 8, 8), (1, 5, 9), (3, 16, 4)]),
    scale=st.sampled_from([1e-4, 1.0, 1e4]),
    seed=st.integers(0, 1000),
)


@given(LINEAR_MODELS)
def test_linear_models_get_their_exact_survivors(model):
    assert brinell.attack(model, *model.data, eps=model.eps).robust(model.eps).tolist() == model.survivors


@given(LINEAR_MODELS, st.lists(st.floats(0.001, 0.1), min_size=2, max_size=8))
def test_every_point_of_a_curve_is_exact(model, grid):
    result, exact = brinell.attack(model, *model.data, eps=grid), model.distances
    assert (result.distance >= exact * (1 - 1e-3)).all()
    for eps in grid:
        clear = (exact - eps).abs() > 1e-5
        assert result.robust(eps)[clear].tolist() == (exact > eps)[clear].tolist()


def test_a_slow_nearest_rival_does_not_hide_a_quick_distant_one():
    model = Linear(classes=3, count=60)
    with torch.no_grad():
        model.weight[1] = model.weight[0] + 0.02 * model.weight[1]
        model.bias[:] = -0.5 * model.weight.sum(1)
        model.bias[2] -= 5
        model.bias[1] -= 0.25
    model.labels = model(model.images).argmax(1)
    assert brinell.attack(model, *model.data, eps=model.eps).robust().tolist() == model.survivors


def test_evaluate_finds_breaking_distances_between_the_grid_points(linear):
    found = torch.tensor(brinell.evaluate(linear, linear.data, eps=[0.01, 0.2], only="adversarial").distances)
    assert (found >= linear.distances * 0.999).all()
    assert (found / linear.distances).median() < 1.03


def test_as_strong_as_autoattack_for_far_fewer_passes(convnet):
    model, images, labels = convnet
    peer_model = Counted(model)
    peer = AutoAttack(peer_model, eps=0.012, seed=0)
    peer.apgd_targeted.n_target_classes = peer.fab.n_target_classes = 4
    _, answers = peer.run_standard_evaluation(images, labels)
    result = brinell.attack(model, images, labels, eps=0.012)
    assert 5 < result.robust().sum() <= (answers == labels).sum()
    assert result.passes * 20 < peer_model.passes


def test_passes_agree_with_an_outside_count(convnet):
    model, images, labels = convnet
    counted = Counted(model)
    assert brinell.attack(counted, images, labels, eps=[0.005, 0.02]).passes == counted.passes


def test_failures_are_real_and_at_their_stated_distance(convnet):
    model, images, labels = convnet
    labels = torch.cat([(labels[:3] + 1) % 5, labels[3:]])
    result = brinell.attack(model, images, labels, eps=[0.005, 0.012])
    broken = result.distance.isfinite()
    one_by_one = torch.cat([model(image[None]).argmax(1) for image in result.adversarial])
    assert (one_by_one != labels).tolist() == broken.tolist()
    assert one_by_one.tolist() == result.prediction.tolist()
    assert result.distance[:3].tolist() == [0, 0, 0]
    assert (result.adversarial - images).abs().amax((1, 2, 3)).tolist() == result.distance.where(broken, 0).tolist()
    assert 0 <= result.adversarial.min() <= result.adversarial.max() <= 1
    assert not result.adversarial.requires_grad


def test_a_seed_repeats(convnet):
    model, images, labels = convnet
    first, second = (brinell.attack(model, images, labels, eps=0.012, seed=5) for _ in range(2))
    assert torch.equal(first.adversarial, second.adversarial)
    assert first.passes == second.passes


@pytest.mark.parametrize(("count", "batch_size"), [(1, None), (33, 32), (1100, None)])
def test_any_number_of_images(count, batch_size):
    model = Linear(count=count)
    result = brinell.attack(model, *model.data, eps=0.03, batch_size=batch_size)
    assert result.robust().tolist() == (model.distances > 0.03).tolist()


def test_eps_zero_gives_the_clean_predictions(linear):
    labels = torch.cat([(linear.labels[:1] + 1) % 3, linear.labels[1:]])
    result = brinell.attack(linear, linear.images, labels, eps=0)
    assert result.robust(0).tolist() == [False] + [True] * 39
    assert torch.equal(result.adversarial, linear.images)


def test_attack_goes_on_when_no_image_is_right(linear):
    assert brinell.attack(linear, linear.images, (linear.labels + 1) % 3, eps=0.1).distance.tolist() == [0] * 40


def test_an_eps_may_be_a_tensor(linear):
    result = brinell.attack(linear, *linear.data, eps=linear.eps)
    assert result.robust(torch.tensor(linear.eps)).tolist() == linear.survivors


def test_an_eps_that_was_not_searched_is_refused(linear):
    result = brinell.attack(linear, *linear.data, eps=["2/255", "8/255"])
    assert result.robust(torch.tensor(8 / 255).item()).tolist() == result.robust("8/255").tolist()
    with pytest.raises(brinell.InputError, match="4/255 was not searched"):
        result.robust(4 / 255)


def test_sound_gradients_are_not_flagged(convnet):
    result = brinell.attack(*convnet, eps=0.012)
    assert (result.findings, result.random_searched, result.conclusive) == ((), 0, True)


def test_nan_gradients_at_black_pixels_cost_no_strength(linear):
    linear.images[:, :, :4] = 0
    labels = linear(linear.images).argmax(1)
    bare = brinell.attack(linear, linear.images, labels, eps=0.03)
    rooted = brinell.attack(lambda x: linear(x.sqrt() ** 2), linear.images, labels, eps=0.03)
    assert 0 < bare.robust().sum() < 40
    assert rooted.robust().tolist() == bare.robust().tolist()
    assert rooted.adversarial.isfinite().all()
    assert [finding.kind for finding in rooted.findings] == ["nan"]


def test_a_hugely_negative_logit_hides_no_failure(linear):
    masked = lambda x: nn.functional.pad(linear(x), (0, 1), value=-1e9)  # noqa: E731
    assert brinell.attack(masked, *linear.data, eps=linear.eps).robust().tolist() == linear.survivors


def test_the_judge_counts_only_valid_points_that_fool_the_deployed_model():
    lead = lambda x: torch.stack([0.52 - x.mean((1, 2, 3)), torch.zeros(len(x))], 1)  # noqa: E731
    images, rows = torch.full((4, 1, 2, 2), 0.5), torch.arange(4)
    images[2, 0, 0] = torch.tensor([0.0, 1.0])
    model = Model(lead, None, 2, torch.device("cpu"), 8)
    search = Search(model, images, Goal.untargeted(rows * 0, 2), NORMS["linf"], [0.1], 0)
    # Exactly eps; twice eps; outside [0, 1]; and a point that only the stand-in calls a failure.
    points = images + torch.tensor([0.1, 0.2, 0.1, 0.01]).view(4, 1, 1, 1)
    search.propose(rows, points, torch.tensor([[0.0, 1.0]] * 4))
    assert search.distance.tolist() == pytest.approx([0.1, torch.inf, torch.inf, torch.inf])


def test_windows_widen_after_a_surprise_and_follow_measured_roughness():
    windows, level = Windows(3, torch.device("cpu")), torch.tensor([1])
    windows.observe_failures(level, torch.tensor([0.9]), torch.tensor([1.5]))
    windows.observe_gains(level.repeat(40), torch.full((40,), 0.1))
    assert windows.tried_widening.tolist() == pytest.approx([1, 1.2, 1])
    assert windows.untried_widening == pytest.approx(2)
    assert windows.roughness.tolist() == pytest.approx([0.3, 0.1, 0.3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: {"images": m.images * 8 - 4}, "look normalised"),
        (lambda m: {"images": m.images * 255}, "divide them by 255"),
        (lambda m: {"images": m.images * torch.nan}, "NaN"),
        (lambda m: {"images": m.images[0]}, r"\(N, C, H, W\)"),
        (lambda m: {"images": m.images[:, :, :4]}, "failed on 3x4x8 images"),
        (lambda m: {"labels": m.labels[1:]}, "each of 40 images"),
        (lambda m: {"labels": m.labels + 1}, "has 3 classes"),
        (lambda m: {"eps": 8}, "did you mean 8/255"),
        (lambda m: {"eps": -0.1}, "out of range"),
        (lambda m: {"eps": None}, "Cannot read eps"),
        (lambda m: {"norm": "l7"}, "--norm cannot be"),
        (lambda m: {"method": "guess"}, "no attack 'guess'"),
        (lambda m: {"limit": 3}, "no option 'limit'"),
    ],
)
def test_bad_arguments_are_refused(linear, change, message):
    with pytest.raises(brinell.InputError, match=message):
        brinell.attack(linear, **{"images": linear.images, "labels": linear.labels, "eps": 0.1} | change(linear))
