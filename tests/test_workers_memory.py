"""Running out of memory lowers the batch size."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import brinell
from brinell.core.model import Model
from tests.workers import CHEAP, small_net, stored

ONNX_WORDS = "BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 285081600"


class Tight(nn.Module):
    """Takes images one by one, so that the batch size rounds nothing differently."""

    def __init__(self, net, most=1000, most_with_gradients=1000):
        super().__init__()
        self.net, self.most, self.most_with_gradients = net, most, most_with_gradients

    def forward(self, images):
        if len(images) > self.most or (images.requires_grad and len(images) > self.most_with_gradients):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return (images.flatten(1)[:, None] * self.net.weight).sum(2) + self.net.bias


@given(
    st.integers(0, 40),
    st.integers(1, 50),
    st.integers(1, 9),
    st.sampled_from([torch.OutOfMemoryError(), Exception(ONNX_WORDS)]),
)
def test_every_image_is_scored_and_counted_once(count, batch_size, most, error):
    def forward(images):
        if len(images) > most:
            raise error
        return images.flatten(1) ** 2

    model, images = (
        Model(forward, forward, 2, torch.device("cpu"), batch_size),
        torch.arange(2.0 * count).view(-1, 2, 1, 1),
    )
    assert torch.equal(model.gradients(images, lambda logits, _: logits.sum(1))[1], 2 * images)
    assert torch.equal(model.logits(images), images.flatten(1) ** 2)
    assert (model.passes, model.blocked_batches) == (3 * count, 0)


@pytest.mark.parametrize("limits", [{"most": 7}, {"most": 1}, {"most_with_gradients": 1}])
def test_a_run_has_the_same_rows_and_counts(linear, limits):
    options = CHEAP | {"only": "adversarial,natural", "limit": 20}
    assert stored(Tight(linear, **limits), linear.data, **options) == stored(Tight(linear), linear.data, **options)


def test_a_plug_in_starts_again_with_smaller_batches(linear):
    def descend(model, images, labels, eps):
        loss = nn.functional.cross_entropy(model(images.requires_grad_()), labels, reduction="sum")
        return images + eps * torch.autograd.grad(loss, images)[0].sign()

    options = CHEAP | {"only": "adversarial", "attacks": descend}
    assert stored(Tight(linear, 1000, 5), linear.data, **options) == stored(Tight(linear), linear.data, **options)


def test_detectors_keep_their_features():
    def refuse(_module, inputs):
        if len(inputs[0]) > 5:
            raise torch.OutOfMemoryError

    model, data = small_net(30)
    roomy = stored(model, data, only="ood", train=data, ood=1 - data[0], batch_size=4)
    model.register_forward_pre_hook(refuse)
    tight = stored(model, data, only="ood", train=data, ood=1 - data[0])
    assert [row.value for row in tight["Measure"]] == pytest.approx([row.value for row in roomy["Measure"]], abs=1e-2)


def test_a_model_that_never_fits_is_said_to(linear):
    with pytest.raises(MemoryError, match="even on one image"):
        brinell.evaluate(Tight(linear, most=0), linear.data)
