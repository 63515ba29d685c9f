import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import brinell
from brinell.config import Config
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import Linf
from brinell.core.search import Search
from brinell.evaluation.setup import set_up
from brinell.models import winograd
from brinell.models.isolation import on_threads
from brinell.models.network import Network
from brinell.models.prepare import prepare
from brinell.models.stem import unstrided
from tests.linear import Linear


def assert_same_with_gradient(ours, theirs, images):
    images.requires_grad_()
    found, wanted = ours(images), theirs(images)
    weights = torch.randn_like(wanted)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)
    # The next layer may work in place.
    gradients = [torch.autograd.grad(result.mul_(weights).sum(), images)[0] for result in (found, wanted)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@given(st.integers(1, 13), st.integers(1, 13), st.booleans())
def test_winograd_matches_the_direct_convolution(height, width, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(6, 7, 3, padding=1, bias=bias).requires_grad_(False)
    images = torch.randn(3, 6, height, width)
    assert_same_with_gradient(lambda points: winograd.Winograd()(points, layer.weight, layer.bias), layer, images)


@given(*[st.tuples(*[st.integers(low, high)] * 2) for low, high in [(7, 12), (1, 7), (0, 3)]])
def test_a_stem_without_its_stride_matches_the_direct_convolution(size, kernel, padding):
    torch.manual_seed(0)
    layer, images = nn.Conv2d(3, 4, kernel, 2, padding), torch.randn(2, 3, *size)
    assert_same_with_gradient(lambda points: unstrided(points, layer.weight, layer.bias, padding), layer, images)


@pytest.fixture
def wide():
    """A network that Winograd's method suits, with its images and its own predictions."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 64, 3, 2, 1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(True)]
    network = nn.Sequential(*layers, nn.MaxPool2d(4), nn.Flatten(), nn.Linear(1024, 4)).eval()
    images = torch.rand(6, 3, 32, 32)
    return network, images, network(images).argmax(1)


@pytest.fixture
def winograd_calls(monkeypatch):
    calls, convolve = [], winograd._convolve
    monkeypatch.setattr(winograd, "_convolve", lambda *arguments: calls.append(1) or convolve(*arguments))
    return calls


@pytest.mark.parametrize("threads", [1, 2])
def test_one_thread_takes_gradients_by_winograd_and_they_are_the_models(wide, winograd_calls, threads):
    network, images, labels = wide
    with on_threads(threads), set_up(network, (images, labels), Config(device="cpu", batch_size=5)) as setup:
        model = setup.prepared.model
        winograd_calls.clear()
        _, gradient = model.gradients(images[:5], lambda logits, _: logits[:, 0])
        assert (len(winograd_calls), model.batch_size) == (2 if threads == 1 else 0, 5)
        assert torch.equal(model.classify(images), labels)
    points = images[:5].requires_grad_()
    wanted = torch.autograd.grad(network(points)[:, 0].sum(), points)[0]
    assert torch.cosine_similarity(gradient.flatten(), wanted.flatten(), 0) > 0.999


def test_a_copy_that_winograd_spoils_gives_way_to_the_plain_one(wide, monkeypatch):
    network, images, labels = wide
    monkeypatch.setattr(winograd, "_KERNEL", winograd._KERNEL * 2)
    with on_threads(1), set_up(network, (images, labels), Config(device="cpu")) as setup:
        assert setup.prepared.model.screens
        torch.testing.assert_close(setup.prepared.model.screen(images), network(images), atol=1e-5, rtol=0)


def test_the_transformed_kernels_do_not_travel_to_workers():
    fresh, used = winograd.Winograd(), winograd.Winograd()
    used(torch.rand(1, 8, 4, 4), torch.rand(8, 8, 3, 3), None)
    assert pickle.dumps(used) == pickle.dumps(fresh)


def test_only_the_deployed_model_makes_a_copys_failure_count(linear):
    def search(forward):
        model = Model(forward, None, 3, torch.device("cpu"), 8)
        return Search(model, linear.images, Goal.untargeted(linear.labels, 3), Linf(), [linear.eps], 0)

    found = brinell.attack(linear, *linear.data, eps=linear.eps, device="cpu")
    real, draft = search(linear), search(linear)
    broken = found.distance.isfinite()
    # The draft also claims every survivor, with a change that does nothing.
    draft.adversarial = found.adversarial.where(broken[:, None, None, None], linear.images + 1e-6)
    draft.distance = found.distance.where(broken, 1e-6).double()
    real.confirm(draft)
    assert real.distance.isinf().tolist() == linear.survivors


@pytest.mark.parametrize(("quantised", "drift", "used"), [(True, 1, True), (False, 1, False), (True, 5, False)])
def test_a_float_copy_may_drift_further_from_an_int8_graph(quantised, drift, used):
    deployed, other = Linear(classes=200), Linear(classes=200, seed=1)
    # Its logits correlate with the deployed ones by 1 / sqrt(1 + drift^2).
    copies = [lambda images: deployed(images) + drift * other(images)]
    network = Network("graph", deployed, torch.device("cpu"), copies=copies, quantised=quantised)
    assert (prepare(network, [], deployed.images, Config()).model.stand_in is not None) == used
