"""Attacks with restricted access: what they may see, what they may spend, and what they find."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import brinell
from brinell.errors import InputError
from tests.linear import Linear
from tests.serving import FAST, NAMES, Server

SMALL = {"count": 8, "shape": (1, 4, 4)}
ORDERS = {"linf": torch.inf, "l2": 2, "l1": 1}


class Counting(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.asked = model, []

    def forward(self, images):
        self.asked.append(images.detach())
        return self.model(images)

    @property
    def count(self):
        return sum(map(len, self.asked))


def assert_real(model, result, norm="linf"):
    """Every failure fools the model, at the stated distance."""
    broken = result.distance.isfinite()
    sizes = (result.adversarial - model.images).flatten(1).norm(ORDERS[norm], 1)
    assert (model(result.adversarial).argmax(1) != model.labels).tolist() == broken.tolist()
    assert torch.allclose(sizes[broken].double(), result.distance[broken], atol=1e-5)


@pytest.mark.parametrize(
    ("access", "method"),
    [("scores", "auto"), ("scores", "square"), ("labels", "auto"), ("labels", "rays")],
)
def test_the_exact_survivors_of_a_linear_model(access, method):
    model = Linear(classes=2, **SMALL)
    result = brinell.attack(model, *model.data, model.eps, access=access, method=method, queries=600)
    assert (result.robust().tolist(), result.conclusive) == (model.survivors, True)
    assert_real(model, result)


@pytest.mark.parametrize(
    ("norm", "method"), [("l2", "auto"), ("l1", "auto"), ("l2", "hopskipjump"), ("linf", "hopskipjump")]
)
def test_labels_alone_come_near_the_exact_distance(norm, method):
    model = Linear(classes=2, count=4, shape=(1, 4, 4))
    normal = (model.weight[0] - model.weight[1]).detach()
    dual = {"l2": 2, "l1": torch.inf, "linf": 1}[norm]
    exact = model.distances * normal.norm(1) / normal.norm(dual)
    grid = (exact * (2 if norm == "l1" else 1.5)).tolist()
    result = brinell.attack(model, *model.data, grid, norm=norm, access="labels", method=method, queries=600)
    assert ((exact * 0.999 <= result.distance) & (result.distance <= torch.tensor(grid) + 1e-6)).all()
    assert_real(model, result, norm)


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("method", ["nes", "bandits", "transfer", "rays", "hopskipjump"])
def test_every_query_attack_attacks_in_a_norm_or_is_refused(method, norm):
    model, eps = Linear(classes=2, **SMALL), {"linf": 0.25, "l2": 1.5, "l1": 6}[norm]
    options = {"norm": norm, "method": method, "queries": 200, "surrogate": model}
    if (method, norm) in [("rays", "l2"), ("rays", "l1"), ("hopskipjump", "l1")]:
        with pytest.raises(InputError, match="searches only in"):
            brinell.attack(model, *model.data, eps, **options)
    else:
        result = brinell.attack(model, *model.data, eps, **options)
        assert result.success_rate() == 1
        assert_real(model, result, norm)


@settings(max_examples=12)
@given(
    queries=st.integers(3, 70),
    attack=st.sampled_from(["auto", "square:restarts=3", "nes", "bandits", "rays", "hopskipjump", "square,rays"]),
    radii=st.integers(1, 4),
)
def test_queries_cap_each_image_over_the_whole_grid(queries, attack, radii):
    model = Linear(**SMALL)
    counting, grid = Counting(model), [model.eps * 2**step for step in range(radii)]
    result = brinell.attack(counting, *model.data, grid, access="scores", method=attack, queries=queries)
    brinell.attack(idle := Counting(model), *model.data, 0, access="scores")
    probes = idle.count - len(model.images)
    assert result.queries.max() <= queries
    assert counting.count == result.queries.sum() + probes


def test_the_probes_of_the_set_up_come_out_of_the_limit_too():
    counting = Counting(model := Linear(**SMALL))
    brinell.attack(counting, *model.data, 1e-5, access="labels", queries=50)
    assert 45 * 8 < counting.count <= 50 * 8


def test_a_random_model_is_held_to_the_limit_draw_by_draw():
    model = Linear(**SMALL)
    counting = Counting(lambda images: model(images) + 0.01 * torch.randn(len(images), 3))
    result = brinell.attack(counting, *model.data, 0.3, access="scores", queries=400)
    assert result.success_rate() == 1
    assert result.queries.sum() < counting.count <= 400 * 8


def test_with_labels_the_scores_change_nothing():
    model = Linear(**SMALL)
    plain, warped = (
        brinell.attack(forward, *model.data, model.eps, access="labels", queries=40)
        for forward in (model, lambda images: (model(images) - model(images).mean(1, keepdim=True)) ** 3)
    )
    assert torch.equal(plain.adversarial, warped.adversarial)


@pytest.mark.parametrize("method", ["auto", "rays", "hopskipjump"])
def test_other_images_are_the_starts_where_all_noise_gets_one_class(method):
    images = torch.tensor([0.4, 0.45, 0.55, 0.6]).view(4, 1, 1, 1).repeat(1, 1, 6, 6)

    def flat_and_bright(points):
        flat = points.flatten(1)
        return nn.functional.one_hot(((flat.std(1) < 0.02) & ((flat.mean(1) - 0.6).abs() < 0.1)).long(), 2).float()

    labels, options = torch.tensor([0, 0, 1, 1]), {"access": "labels", "method": method, "queries": 150}
    assert brinell.attack(flat_and_bright, images, labels, 0.16, **options).success_rate() == 1
    # With no image of the other class either, the run still ends.
    alone = brinell.attack(flat_and_bright, images[:2], labels[:2], 0.01, **options)
    assert alone.success_rate() == 0


def test_a_target_is_reached_with_labels_only():
    model = Linear(classes=4, count=12, shape=(1, 4, 4))
    result = brinell.attack(model, *model.data, 0.25, access="labels", target=1, queries=200)
    assert (model(result.adversarial[result.attacked]).argmax(1) == 1).all()


def test_a_service_that_answers_with_names_is_attacked_by_its_classes():
    model = Linear(**SMALL)
    with Server(model, reply=lambda logits: {"label": NAMES[logits.argmax()]}) as server:
        result = brinell.attack(server.url, *model.data, 0.25, classes=NAMES[:3], target="cat", queries=100, **FAST)
    assert result.attacked.tolist() == (model.labels != 1).tolist()
    assert (model(result.adversarial).argmax(1) == 1).all()


@pytest.mark.parametrize("method", ["transfer", "auto"])
def test_a_surrogate_saves_the_queries_and_is_left_as_it_was(method):
    model = Linear(classes=2, count=8)
    surrogate = nn.Sequential(nn.Dropout(0.9), Linear(classes=2, count=8)).train()
    eps = 1.5 * float(model.distances.max())
    result = brinell.attack(model, *model.data, eps, access="labels", method=method, surrogate=surrogate)
    assert (result.success_rate(), surrogate.training) == (1, True)
    assert result.queries.max() <= 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"access": "scores", "method": "pgd"}, "an outsider sees only scores"),
        ({"access": "labels", "method": "square"}, "needs scores"),
        ({"access": "labels", "confidence": 0.9}, "say nothing of confidence"),
        ({"access": "labels", "method": "rays", "norm": "l2"}, "only in linf"),
        ({"access": "scores", "method": "transfer"}, "add --surrogate"),
        ({"access": "scores", "surrogate": Linear(classes=5)}, "has 5 classes and the model 3"),
        ({"access": "scores", "surrogate": "http://127.0.0.1/model"}, "name a local model"),
        ({"access": "scores", "queries": 1}, "give 2 or more"),
        ({"access": "scores", "method": lambda model, images, labels, eps: images}, "cannot be held"),
        ({"queries": 10}, "add access="),
    ],
)
def test_what_cannot_be_done_is_refused(linear, options, words):
    with pytest.raises(InputError, match=words):
        brinell.attack(linear, *linear.data, 0.5, **options)
