"""Smoothing against exact answers: under noise, a linear model's vote share is a normal tail."""

import copy

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies
from scipy import special, stats
from torch import nn

import brinell
from benchmarks.certify_smoothing import simulate
from brinell import InputError
from brinell.certification.sequential import VoteTest
from tests.linear import Linear


def binary():
    """The model, and each image's L2 distance to its boundary, which is the true certified radius."""
    model = Linear(2, shape=(1, 4, 4))
    with torch.no_grad():
        return model, model(model.images).diff()[:, 0].abs() / model.weight.diff(dim=0).norm()


def test_radii_are_true_and_found_with_few_draws():
    model, distances = binary()
    result = brinell.certify(model, *model.data, eps=0.1, norm="l2", method="smoothing", sigma=0.05)
    assert (result.radius <= distances).all()
    assert result.certified[distances > 0.11].all()
    assert 5 < result.certified.sum() < 35
    assert result.draws[distances > 0.2].max() < 400
    assert 0 <= result.passes - result.draws.sum() < 100


def test_answers_and_abstentions():
    images = torch.tensor([0.9, 0.5, 0.1]).view(3, 1, 1, 1)
    result = brinell.certify(lambda x: 100 * (x.flatten(1) - 0.5), images, [1, 1, 1], [0.05, 0.1], sigma=0.1)
    assert result.prediction.tolist() == [1, -1, 0]
    assert result.at(0).tolist() == result.certified.tolist() == [True, False, False]


def test_the_seed_decides_and_the_batch_size_does_not():
    model, _ = binary()
    first, again, other = (
        brinell.certify(model, *model.data, 0.05, sigma=0.1, draws=300, **options).radius
        for options in ({}, {"batch_size": 50}, {"seed": 1})
    )
    assert first.equal(again)
    assert not first.equal(other)


def test_a_radius_that_the_draws_cannot_reach_is_refused_before_any_work():
    def model(_images):
        raise AssertionError

    with pytest.raises(InputError, match=r"100 draws reach a radius of 0\.375 at most.*allow 330 draws"):
        brinell.certify(model, torch.rand(1, 1, 2, 2), [0], 0.5, norm="l2", sigma=0.25, alpha=0.001, draws=100)
    sure = brinell.certify(lambda x: x.flatten(1)[:, :1] + 50, torch.rand(1, 1, 2, 2), [1], 0.5, sigma=0.25, draws=330)
    assert sure.certified.all()


@pytest.mark.parametrize("radii", [[0.1], [0.1, 0.25, 0.5]])
def test_false_certificates_stay_under_alpha(radii):
    test = VoteTest(0.25, radii, 0.1, 2000)
    lower, _ = simulate(test, np.full(3000, test.thresholds[0]), np.random.default_rng(0))
    assert 0.01 < (lower > test.thresholds[0]).mean() < 0.1


@hypothesis.given(strategies.integers(1, 5000), strategies.floats(0, 1))
def test_the_bound_is_never_above_that_of_a_fixed_sample(draws, share):
    hits = round(share * draws)
    lower = VoteTest(0.25, [0.5], 0.001, 5000).lower_bound(np.array([hits]), draws)[0]
    assert lower <= (stats.beta.ppf(0.001, hits, draws - hits + 1) if hits else 0)


def test_a_model_that_refuses_pixels_outside_the_range_gets_clipped_noise():
    def strict(images):
        assert ((images >= 0) & (images <= 1)).all()
        return 100 * (images.flatten(1) - 0.5)

    image = torch.ones(1, 1, 1, 1)
    assert 0.3 <= brinell.certify(strict, image, [1], 0.3, sigma=0.25).radius <= 0.5
    assert brinell.Smoothed(strict, 0.25).predict(image).tolist() == [1]


def test_a_coin_for_each_call_is_not_taken_for_many_votes():
    def model(images):
        return images.flatten(1) * 0 + (50 if torch.rand(()) < 0.7 else -50)

    for seed in range(3):
        assert brinell.certify(
            model, torch.rand(1, 1, 1, 1), [1], 0.15, sigma=0.25, seed=seed
        ).radius < 0.25 * special.ndtri(0.7)


def test_smoothed_gives_the_shares_of_the_vote():
    model, distances = binary()
    torch.manual_seed(0)
    smoothed = brinell.Smoothed(model, 0.1, draws=2000)
    shares = smoothed(model.images).exp().gather(1, model.labels[:, None])[:, 0]
    assert torch.allclose(shares, torch.special.ndtr(distances / 0.1), atol=0.04)
    answers = smoothed.predict(model.images)
    assert answers[distances > 0.02].equal(model.labels[distances > 0.02])
    assert brinell.Smoothed(model, 100, draws=20).predict(model.images).eq(-1).all()


def test_smoothed_is_an_ordinary_module(convnet):
    model, images, _ = convnet
    smoothed, before = brinell.Smoothed(model.train(), 0.1, draws=4), model[1].running_mean.clone()
    with torch.no_grad():
        assert not smoothed(images).requires_grad
    assert model.training
    assert model[1].running_mean.equal(before)
    twin = copy.deepcopy(smoothed)
    nn.init.constant_(twin.base[-1].bias[2:3], 1000)
    assert twin(images).argmax(1).eq(2).all()
    assert not smoothed(images).argmax(1).eq(2).all()


def test_evaluate_takes_the_smoothed_classifier():
    model, distances = binary()
    data, smoothed = (
        (model.images[distances > 0.1][:6], model.labels[distances > 0.1][:6]),
        brinell.Smoothed(model, 0.05, draws=16),
    )
    summary = brinell.evaluate(smoothed, data, only="adversarial", norm="l2", eps=[0.01, 1], effort="quick").summary
    assert [point.robust for point in summary.adversarial.curve] == [6, 0]
