"""Models as people write them are followed exactly, and all others are refused by name."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import brinell
from brinell import InputError
from brinell.certification.graph import capture
from brinell.models import onnx_file
from tests.linear import Linear

WEIGHT = torch.randn(3, 3, 3, 3, generator=torch.Generator().manual_seed(0)) / 4


def in_place(x):
    x = x.clone()
    x[:, 0] = (x[:, 0] - 0.4) / 0.2
    y = functional.conv2d(x, WEIGHT, padding=1)
    view = y[:, 1:]
    y += x
    functional.relu(y, inplace=True)
    return view * 2


def into_zeros(x):
    wide = x.new_zeros(len(x), 5, 8, 8)
    wide[:, 1:4] = x
    return wide + 1


STEPS = {
    "in place, through views": in_place,
    "a shortcut of slices and padding": lambda x: functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 1)),
    "a shortcut into zeros": into_zeros,
    "a concatenation": lambda x: torch.cat([x, torch.zeros_like(x), 1 - x.relu()], 1),
    "padding with a value": lambda x: functional.pad(x, (1, 2), value=0.3),
    "same padding": lambda x: functional.conv2d(x, WEIGHT[:, :, :, :1], padding="same"),
    "channels last": lambda x: functional.conv2d(x.contiguous(memory_format=torch.channels_last), WEIGHT),
    "a swap of channels": lambda x: x[:, [2, 1, 0]].permute(0, 2, 3, 1).flip(1),
    "a broadcast sum": lambda x: torch.sub(x, x.mean((2, 3), keepdim=True), alpha=2),
    "clamps": lambda x: (-x * 3).clamp(-2, -1) + functional.relu6(9 * x - 1),
    "global maxima": lambda x: x.amax((2, 3)) + x.flatten(2).max(2).values,
    "dropout": lambda x: functional.dropout(x, 0.5, training=False),
    "prelu": lambda x: functional.prelu(x - 0.5, torch.tensor([0.1, -0.4, 2])),
    "float64": lambda x: x.double() / 3,
}


@pytest.mark.parametrize("name", STEPS)
def test_the_graph_computes_what_the_code_does(name):
    def model(images):
        return STEPS[name](images).reshape(len(images), -1)

    images = torch.rand(5, 3, 8, 8)
    assert torch.allclose(capture(model, torch.rand(1, 3, 8, 8))(images), model(images).float(), atol=1e-5)


def one_logit(model, images):
    return model(images) @ torch.tensor([[-1.0], [1.0]])


ENDINGS = {
    "softmax": lambda model, x: model(x).softmax(1),
    "log-softmax": lambda model, x: functional.log_softmax(model(x), 1),
    "log of softmax": lambda model, x: model(x).softmax(1).log(),
    "one logit": one_logit,
    "one logit, flat": lambda model, x: one_logit(model, x).squeeze(),
    "sigmoid": lambda model, x: one_logit(model, x).sigmoid(),
    "two columns of a sigmoid": lambda model, x: torch.cat([1 - (p := one_logit(model, x).sigmoid()), p], 1),
    "a dict with more": lambda model, x: {"logits": model(x), "extra": model(x).tanh()},
}


@pytest.mark.parametrize("name", ENDINGS)
def test_every_kind_of_output_gives_the_same_certificates(name):
    model = Linear(2)
    assert (
        brinell.certify(lambda x: ENDINGS[name](model, x), *model.data, model.eps).certified.tolist() == model.survivors
    )


def test_mean_and_std_are_part_of_the_model(linear):
    result = brinell.certify(lambda x: linear(x * 0.25 + 0.5), *linear.data, linear.eps, mean=0.5, std=0.25)
    assert result.certified.tolist() == linear.survivors


def test_the_model_is_left_as_it_was(convnet):
    model, images, labels = convnet
    expected = brinell.certify(model, images[:4], labels[:4], 0.001).certified
    state, before = torch.get_rng_state(), model.train()[1].running_mean.clone()
    assert brinell.certify(model, images[:4], labels[:4], 0.001).certified.equal(expected)
    assert model.training
    assert model[1].running_mean.equal(before)
    assert torch.get_rng_state().equal(state)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_layer_without_a_rule_is_named(linear):
    model = nn.Sequential(nn.Sequential(nn.Identity(), nn.GELU()), linear)
    with pytest.raises(InputError, match=r"no rule for gelu in 0\.1 \(GELU\)"):
        brinell.certify(model, *linear.data, 0.01)


def swallowing(x):
    try:
        return x * 0 if x.max().item() > 2 else x
    except Exception:
        return x


FRONTS = {
    "control flow depends": lambda x: x if x.mean() < 2 else -x,
    "control flow depends on the image": swallowing,
    "out of torch": lambda x: x + (torch.from_numpy(np.round(x.detach().numpy() * 1e6) / 1e6) - x).detach(),
    "no rule for round": lambda x: (x * 255).round() / 255,
    "it is random": lambda x: x + random.random() / 10,
    "random numbers": lambda x: x + 1e-9 * torch.randn_like(x),
    "mixes the images": lambda x: x + 1e-9 * x.flip(0),
    "reshape of the batch axis": lambda x: functional.linear(x, torch.eye(8)),
    "product of two": lambda x: x * x,
    "arithmetic in bfloat16": lambda x: x.bfloat16().float(),
    "where": lambda x: torch.where(x > 2, 0, x),
}


@pytest.mark.parametrize("reason", FRONTS)
def test_nothing_is_certified_by_guess(linear, reason):
    with pytest.raises(InputError, match=reason):
        brinell.certify(lambda x: linear(FRONTS[reason](x)), *linear.data, 0.001)


def test_a_step_after_the_softmax_is_not_left_out(linear):
    def model(images):
        shares = (linear(images) / 100).softmax(1)
        return shares.where(shares < 0.99, 0)

    with pytest.raises(InputError, match="no rule for"):
        brinell.certify(model, *linear.data, 0.001)


def test_a_preprocessing_function_is_refused(linear):
    with pytest.raises(InputError, match="preprocessing function"):
        brinell.certify(linear, *linear.data, 0.001, preprocess=lambda x: x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm": "l1"}, "L-inf and L2 only"),
        ({"method": "crown"}, "'bounds' or 'smoothing'"),
        ({"method": "smoothing", "norm": "l2"}, "add --sigma"),
        ({"sigma": 0.25, "norm": "linf"}, "L2 only"),
        ({"method": "bounds", "sigma": 0.25}, "no meaning for bounds"),
        ({"steps": 3}, "no option 'steps'"),
    ],
)
def test_bad_options_are_refused(linear, options, message):
    with pytest.raises(InputError, match=message):
        brinell.certify(linear, *linear.data, 0.01, **options)


class FixedView(nn.Module):
    def __init__(self, model, batch):
        super().__init__()
        self.model, self.batch = model, batch

    def forward(self, images):
        return self.model(images.reshape(self.batch, 3, 8, 8)).softmax(1)


def export(model, path, batch):
    axes = {} if batch else {"x": {0: "n"}}
    example = (torch.rand(batch or 2, 3, 8, 8),)
    torch.onnx.export(
        FixedView(model, batch or -1).eval(), example, path, dynamo=False, input_names=["x"], dynamic_axes=axes
    )
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch", [None, 1, 4])
def test_an_onnx_file_gets_the_certificates_of_its_source(convnet, tmp_path, batch):
    model, images, labels = convnet
    expected = brinell.certify(model, images[:6], labels[:6], 0.002).certified
    assert expected.any()
    assert brinell.certify(export(model, tmp_path / "net.onnx", batch), images[:6], labels[:6], 0.002).certified.equal(
        expected
    )


@pytest.mark.filterwarnings("ignore")
def test_a_copy_that_differs_from_the_deployed_graph_is_refused(linear, tmp_path, monkeypatch):
    """The fault does not show on the user's images, which lie in [0.25, 0.75]."""
    convert = onnx_file.convert

    def clipping(*given):
        run = convert(*given)
        return lambda images: run(images.clamp(0.1, 0.9))

    monkeypatch.setattr(onnx_file, "convert", clipping)
    with pytest.raises(InputError, match="other scores than the deployed model"):
        brinell.certify(export(linear, tmp_path / "net.onnx", None), *linear.data, 0.001)
