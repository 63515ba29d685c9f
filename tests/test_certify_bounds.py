"""Bounds never prove what is false, and are exact where they can be."""

import functools
import itertools

import hypothesis
import pytest
import scipy.linalg
import torch
from hypothesis import strategies
from torch import nn
from torch.nn import functional

import brinell
from brinell.certification import rows as rows_module
from brinell.certification.backward import Backward
from brinell.certification.enclosure import Enclosure
from brinell.certification.graph import activations, capture
from brinell.certification.interval import margin_bounds
from brinell.certification.joint import JointBound
from brinell.certification.narrowing import narrow
from brinell.certification.relaxations import _loss_in_ball
from brinell.certification.rows import Rows
from brinell.certification.splitting import Splitter
from brinell.core.norms import NORMS
from tests.linear import Linear


class Residual(nn.Module):
    def __init__(self, stride):
        super().__init__()
        self.inner = nn.Sequential(nn.Conv2d(3, 3, 3, stride, 1), nn.ReLU(), nn.Conv2d(3, 3, 3, 1, 1))
        self.shortcut = nn.Conv2d(3, 3, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, values):
        return self.inner(values) + self.shortcut(values)


BLOCKS = [
    lambda: nn.Conv2d(3, 3, 3, padding=1),
    lambda: nn.Conv2d(3, 3, (2, 3), (2, 1), (1, 2)),
    lambda: nn.Conv2d(3, 3, 3, padding=2, dilation=2, groups=3),
    lambda: nn.Conv2d(3, 3, 3, 2, 1, padding_mode="replicate"),
    lambda: nn.BatchNorm2d(3),
    lambda: nn.MaxPool2d(2, ceil_mode=True),
    lambda: nn.MaxPool2d(3, 2, 1),
    lambda: nn.AvgPool2d(3, 1, 1),
    lambda: nn.AdaptiveMaxPool2d(3),
    lambda: nn.AdaptiveAvgPool2d(5),
    lambda: Residual(1),
    lambda: Residual(2),
    nn.ReLU,
    nn.ReLU,
    nn.ReLU6,
    lambda: nn.LeakyReLU(0.2),
]


def random_network(blocks, seed):
    torch.manual_seed(seed)
    body, image = nn.Sequential(nn.Conv2d(1, 3, 2), *(BLOCKS[block]() for block in blocks)), torch.rand(1, 1, 13, 12)
    width = body(torch.rand(2, 1, 13, 12))[0].numel()
    for part in body.modules():
        if isinstance(part, nn.BatchNorm2d):
            nn.init.normal_(part.weight)
    model = nn.Sequential(body, nn.Flatten(), nn.Linear(width, 6), nn.ReLU(), nn.Linear(6, 3))
    return model.eval().requires_grad_(False), (image * 1.4 - 0.2).clamp(0, 1)


def linear_bounds(graph, image, eps, norm):
    """The walk, and the range of what each nonlinear layer reads."""
    enclosure = Enclosure(graph.nodes(image.double()), image.double(), torch.tensor([eps]).double(), norm)
    backward, ranges = Backward(graph.nodes(image), enclosure, {}), {}
    for index in enclosure.walk():
        narrow(backward, index)
        backward.relax(index)
        ranges[index] = enclosure.inputs[index]
    return backward, ranges


def worst_points(model, image, rows, eps, norm):
    """For each row, a point in the ball at which that function of the logits is low."""
    images, radii, norm = image.expand(len(rows), -1, -1, -1), torch.full((len(rows),), eps), NORMS[norm]
    points = images.clone()
    for step in (1, 0.5, 0.5, 0.25, 0.25, 0.1):
        (gradient,) = torch.autograd.grad((model(points.requires_grad_()) * rows).sum(), points)
        points = norm.project(points.detach() - step * eps * norm.steepest(gradient), images, radii * (1 - 1e-5))
    return points


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    strategies.lists(strategies.integers(0, len(BLOCKS) - 1), max_size=5),
    strategies.integers(0, 999),
    strategies.sampled_from(["linf", "l2"]),
    strategies.sampled_from([0.002, 0.02, 0.2]),
)
def test_every_bound_holds_on_random_networks(blocks, seed, norm, eps):
    model, image = random_network(blocks, seed)
    eps, graph = eps * (6 if norm == "l2" else 1), capture(model, image)
    rows = torch.tensor([[1.0, -1, 0], [1, 0, -1], [-1, 1, 0]])
    points = worst_points(model, image, rows, eps, norm)
    found = ((model(image) - model(points)) * rows).sum(1).double()
    with torch.no_grad():
        assert torch.allclose(graph(points), model(points), atol=1e-5)
        by_intervals = margin_bounds(graph, image, torch.tensor([0]), eps, norm)[0, 1:]
        assert (by_intervals <= (model(points) * rows).sum(1)[:2] + 1e-5).all()
        backward, ranges = linear_bounds(graph, image, eps, norm)
        values = activations(backward.nodes, points)
        for index, box in ranges.items():
            read = values[backward.nodes[index].sources[0]]
            assert ((box.lower <= read) & (read <= box.upper)).all()
        assert (backward.loss(len(graph.steps) - 1, Rows(rows, (3,))) >= found - 1e-6).all()
        assert not Splitter(backward, 8, 1e12).proves(rows[:1], found[:1] - 1e-6)
        if len(backward.relus) == len(backward.lines):
            assert JointBound(backward, [40]).loss(rows[0], 0) >= found[0] - 1e-6


@hypothesis.settings(max_examples=25)
@hypothesis.given(strategies.lists(strategies.sampled_from([0, 1, 2, 4, 5, 6, 10, 11, 12]), min_size=2, max_size=4))
def test_patches_give_the_bounds_of_whole_maps(blocks):
    model, image = random_network([12, *blocks, 12], 0)
    graph, results = capture(model, image), []
    for share in (0, 100):
        with pytest.MonkeyPatch.context() as patch, torch.no_grad():
            patch.setattr(rows_module, "_LARGEST_PATCH_SHARE", share)
            results.append(linear_bounds(graph, image, 0.1, "linf")[1])
    for whole, patches in zip(*(ranges.values() for ranges in results), strict=True):
        assert torch.allclose(whole.upper, patches.upper, atol=1e-4)
        assert torch.allclose(
            whole.lower.where(whole.upper > 1e-4, 0), patches.lower.where(whole.upper > 1e-4, 0), atol=1e-4
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_linear_model_is_certified_exactly(classes):
    model = Linear(classes)
    result = brinell.certify(model, *model.data, eps=model.eps)
    assert result.certified.tolist() == model.survivors
    assert result.passes > 0


def test_a_linear_model_is_certified_exactly_in_l2(linear):
    logits, weight = linear(linear.images).detach(), linear.weight.detach()
    margins = logits.gather(1, linear.labels[:, None]) - logits
    distances = (margins / (weight[linear.labels, None] - weight).norm(dim=2)).nan_to_num(torch.inf).amin(1)
    result = brinell.certify(linear, *linear.data, eps=[0.05, 0.1, 0.2], norm="l2")
    for eps in result.eps:
        assert result.at(eps).equal(distances > eps)
    assert 0 < result.certified.sum() < result.at(0.05).sum()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_ball_is_cut_to_the_pixel_range(norm):
    """Only a pixel below 0 would change the answer."""
    result = brinell.certify(lambda x: -x.sum((1, 2, 3)) - 0.01, torch.zeros(1, 1, 3, 3), [0], 0.5, norm=norm)
    assert result.certified.all()


@hypothesis.given(strategies.integers(0, 999), strategies.sampled_from([0.1, 0.5, 1.0, 3.0]))
def test_the_loss_in_a_cut_l2_ball_is_an_upper_bound(seed, eps):
    dice = torch.Generator().manual_seed(seed)
    gains, room = torch.rand(1, 1, 4, 4, generator=dice), (torch.rand(1, 1, 4, 4, generator=dice) - 0.3).relu()
    best = NORMS["l2"].project(1 - room + 1000 * gains, 1 - room, torch.tensor([eps])) - (1 - room)
    assert _loss_in_ball(gains.flatten(1), room.flatten(1), eps) >= (best * gains).sum() - 1e-5


def one_hidden_layer(hidden, output, bias):
    """The one logit is positive for class 1. The hidden layer reads pixels less 0.5."""
    hidden, output = torch.tensor(hidden).float(), torch.tensor(output).float()
    return lambda images: ((images.flatten(1) - 0.5) @ hidden.T).relu() @ output[:, None] + bias


@pytest.mark.parametrize(
    ("hidden", "output", "verdict"),
    [
        ([[1, 0]], [1], "intervals"),
        # Intervals lose 1 where 0.5 is true. The slopes of the two chords cancel.
        ([[1, 0], [-1, 0]], [-1, -1], "linear"),
        ([[1, 0], [1, 0]], [2, -2], "slopes"),
        # CROWN loses 0.7, as if |x + y| and |x - y| could both be 1.
        ([[1, 1], [-1, -1], [1, -1], [-1, 1]], [-0.35] * 4, "joint"),
        ([[1, 0], [1, 0], [0, 1]], [2, -2, -0.3], "splits"),
    ],
)
def test_each_stage_proves_what_the_one_before_cannot(hidden, output, verdict):
    model = one_hidden_layer(hidden, output, 0.6)
    result = brinell.certify(model, torch.full((1, 1, 1, 2), 0.5), [1], 0.5, output_kind="logits")
    assert result.verdicts == (verdict,)


@hypothesis.settings(max_examples=25)
@hypothesis.given(strategies.integers(0, 999))
def test_splitting_comes_close_to_the_true_minimum_and_never_passes_it(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(2, 6), nn.ReLU(), nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 2))
    image, rows = torch.full((1, 1, 1, 2), 0.5), torch.tensor([[1.0, -1]])
    grid = torch.tensor([*itertools.product(torch.linspace(0, 1, 60).tolist(), repeat=2)])
    with torch.no_grad():
        true = ((model(image) - model(grid)) @ rows.T).max().double()[None]
        backward = linear_bounds(capture(model, image), image, 0.5, "linf")[0]
        assert not Splitter(backward, 60, 1e12).proves(rows, true - 1e-6)
        assert Splitter(backward, 1000, 1e12).proves(rows, true * 1.5 + 0.02)


@hypothesis.settings(max_examples=25)
@hypothesis.given(strategies.integers(0, 999), strategies.sampled_from(["linf", "l2"]), strategies.integers(1, 16))
def test_a_joint_bound_never_passes_the_true_minimum(seed, norm, neurons):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
    image, row = torch.rand(1, 1, 1, 2), torch.tensor([1.0, -1])
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 200)] * 2)
    grid = grid[(grid - image.flatten()).norm(torch.inf if norm == "linf" else 2, dim=1) < 0.6]
    with torch.no_grad():
        backward = linear_bounds(capture(model, image), image, 0.6, norm)[0]
        assert JointBound(backward, [neurons]).loss(row, 0) >= ((model(image) - model(grid)) @ row).max() - 1e-6


@pytest.mark.parametrize(("norm", "most"), [("linf", 16), ("l2", 4)])
def test_a_joint_bound_is_exact_on_orthogonal_neurons(norm, most):
    """The sum of |H x| for a Hadamard matrix of order 16 is at most 16 |x|, and CROWN gives four times that."""
    hidden = torch.tensor(scipy.linalg.hadamard(16))
    model = one_hidden_layer(torch.cat([hidden, -hidden]).tolist(), [-1] * 32, 0)
    image, row = torch.full((1, 1, 4, 4), 0.5), torch.tensor([-1.0, 1])
    with torch.no_grad():
        backward = linear_bounds(capture(model, image), image, 0.25, norm)[0]
        assert backward.loss(len(backward.nodes) - 1, Rows(row[None], (2,))) > 3.9 * most
        assert most <= JointBound(backward, [32]).loss(row, 0) < 1.05 * most


def test_a_margin_that_float32_can_lose_is_not_certified():
    """In exact arithmetic the logit is x / 10 + 0.001. In float32, a pixel of 0.003 is lost in the sum."""

    def model(images):
        return images.flatten(1) + 1e5 - 1e5 + 0.001 - images.flatten(1) * 0.9

    assert model(torch.full((1, 1, 1, 1), 0.003)) < 0
    with pytest.warns(UserWarning, match="too loose"):
        assert not brinell.certify(model, torch.zeros(1, 1, 1, 1), [1], 0.004).certified.any()


def test_rounding_covers_a_residual_sum_that_is_folded_into_a_layer():
    """Added one by one to the 1 that opens the first branch, every small term of both branches is lost."""
    weights, image = torch.full((2, 64, 2), 2.0**-24), torch.ones(1, 1, 8, 8)
    weights[0, 0] = 1
    graph = capture(lambda images: images.flatten(1) @ weights[0] + images.flatten(1) @ weights[1], image)
    with torch.no_grad():
        enclosure = linear_bounds(graph, image, 0, "linf")[0].enclosure
    terms, last = weights[:, :, 0].flatten(), len(graph.steps) - 1
    lost = enclosure.clean[last][0, 0] - functools.reduce(torch.add, terms)
    assert 127 * 2**-24 == lost <= enclosure.slack[last][0, 0]


def test_bounds_are_computed_without_tf32_and_cudnn_and_the_settings_come_back(linear, monkeypatch):
    def settings():
        return torch.backends.cudnn.enabled, torch.backends.cuda.matmul.fp32_precision

    seen, walk = set(), Enclosure.walk
    monkeypatch.setattr(Enclosure, "walk", lambda enclosure: seen.add(settings()) or walk(enclosure))
    usual, torch.backends.cuda.matmul.fp32_precision = settings()[1], "tf32"
    try:
        brinell.certify(linear, *linear.data, linear.eps)
        assert (seen, settings()) == ({(False, "ieee")}, (True, "tf32"))
    finally:
        torch.backends.cuda.matmul.fp32_precision = usual


def test_wrong_images_and_eps_0(linear):
    labels = linear.labels.clone()
    labels[:5] = (labels[:5] + 1) % 3
    assert brinell.certify(linear, linear.images, labels, 0).certified.tolist() == [False] * 5 + [True] * 35
    assert brinell.certify(linear, linear.images, labels, 1e-4).verdicts[:5] == ("not tried",) * 5


def test_no_certified_image_is_broken_by_the_engine(convnet):
    model, images, labels = convnet
    grid = [0.001, 0.003, 0.01]
    proved, found = (call(model, images[:16], labels[:16], grid) for call in (brinell.certify, brinell.attack))
    assert (found.distance > proved.radius).all()
    assert (~found.robust(0.01)).any()
    assert proved.at(0.001).sum() >= 0.8 * found.robust(0.001).sum() > 0


def test_a_deep_ordinary_network_is_given_up_after_a_few_images():
    torch.manual_seed(0)
    layers = [part for _ in range(12) for part in (nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())]
    model, images = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1152, 4)), torch.rand(100, 8, 12, 12)
    with torch.no_grad():
        for _ in range(40):
            model(images[:8])
        labels = model.eval()(images).argmax(1)
    with pytest.warns(UserWarning, match="From eps 8/255 on, bounds are far too loose"):
        result = brinell.certify(model, images, labels, "8/255")
    assert set(result.verdicts) == {"too loose"}
    assert result.passes < 10 * len(images)


def test_training_bounds_follow_the_parameters(convnet):
    model, images, labels = convnet
    graph = capture(model, images)
    functional.cross_entropy(-margin_bounds(graph, images, labels, 0.01), labels).backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    with torch.no_grad():
        model[-1].weight *= 2
        logits = model(images)
        assert torch.allclose(
            margin_bounds(graph, images, labels, 0), logits.gather(1, labels[:, None]) - logits, atol=1e-5
        )
