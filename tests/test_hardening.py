"""Training itself: the attacks, the traps, and resuming."""

import copy
import itertools
import multiprocessing
import os
import random
import signal

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn

import brinell
from brinell.config.harden import HardenOptions
from brinell.core.model import Model
from brinell.core.norms import NORMS
from brinell.training import adversary, job, loop, objectives
from brinell.training.optimiser import make_optimiser
from brinell.training.recipe import Schedule, make_recipe
from tests.linear import Linear

EPS = 0.1
QUICK = {"eps": EPS, "epochs": 2, "batch_size": 32}


def two_cues(count, seed=0):
    """One pixel tells the class nine times in ten, by far more than EPS. All others always do, by less."""
    dice = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 2
    sign = labels * 2.0 - 1
    images = 0.5 + 0.05 * sign.view(-1, 1, 1, 1) + 0.02 * torch.randn(count, 1, 6, 6, generator=dice)
    images[:, 0, 0, 0] = 0.5 + 0.45 * sign.where(torch.arange(count) % 20 > 1, -sign)
    return (images * 255).round() / 255, labels


def trusting():
    """Right on every clean image, as it reads the fragile pixels."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(36, 2))
    weight = torch.linspace(0.5, 1, 36) * torch.tensor([[-1.0], [1.0]])
    model[1].load_state_dict({"weight": weight, "bias": -weight.sum(1) / 2})
    return model


def with_batch_norm():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.Flatten(), nn.Linear(64, 2)
    return nn.Sequential(*layers)


def exact_accuracy(model, images, labels, eps):
    weight, logits = model[1].weight.detach(), model(images).detach()
    lead = (logits[:, 1] - logits[:, 0]) * (labels * 2 - 1)
    return float((lead > eps * (weight[1] - weight[0]).abs().sum()).double().mean())


@pytest.fixture(autouse=True)
def without_export(monkeypatch):
    """It takes longer than these trainings, and has tests of its own."""
    monkeypatch.setattr(job, "_write_models", lambda *_: None)


@pytest.mark.parametrize("method", ["fgsm", "pgd", "trades", "ibp"])
def test_training_moves_the_model_to_the_one_cue_that_no_attack_can_turn(method, tmp_path):
    test, options = two_cues(200, seed=1), QUICK | {"epochs": 8, "learning_rate": 0.15}
    model = trusting()
    nn.init.zeros_(model[1].bias)
    assert exact_accuracy(trusting(), *test, EPS) == 0
    hardened = brinell.harden(model, two_cues(320), out=tmp_path, method=method, mean=0.5, **options)
    assert exact_accuracy(hardened.model, test[0] - 0.5, test[1], EPS) == 0.9


def test_noise_is_added_unclipped_at_sigma(tmp_path):
    seen, model = [], trusting()
    model.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]) if module.training else None)
    brinell.harden(model, two_cues(320), out=tmp_path, method="noise", sigma=0.5, epochs=2, batch_size=96)
    assert float(seen[-1].std()) == pytest.approx(0.5, abs=0.03)
    assert seen[-1].min() < 0


def test_noise_is_clipped_where_smoothing_clips_it(tmp_path):
    seen, model = [], trusting()
    model.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]) if module.training else None)
    brinell.harden(model, two_cues(64), out=tmp_path, method="noise", sigma=0.5, epochs=1, preprocess=torch.sqrt)
    assert (seen[-1].min(), seen[-1].max()) == (0, 1)


@given(st.sampled_from(["linf", "l2", "l1"]), st.floats(0.001, 0.2), st.integers(1, 5), st.integers(0, 99))
def test_the_training_attacks_stay_in_the_ball_and_keep_every_image(norm, eps, steps, seed):
    linear = Linear(count=6, seed=seed)
    model, images = Model(linear, linear, 3, torch.device("cpu"), 64), linear.images.mul(2).sub(0.5).clamp(0, 1)
    for attack in (adversary.hardest, adversary.farthest):
        points = attack(model, images, linear.labels, NORMS[norm], eps, steps, torch.Generator().manual_seed(seed))
        assert torch.equal(points, points.clamp(0, 1))
        assert (points - images).flatten(1).double().norm(NORMS[norm].order, 1).max() <= eps + 1e-6


def test_the_training_attack_goes_on_past_the_first_failure_to_the_worst_corner():
    linear = Linear(classes=2)
    model = Model(linear, linear, 2, torch.device("cpu"), 64)
    points = adversary.hardest(model, *linear.data, NORMS["linf"], 0.2, 3, torch.Generator())
    towards = (linear.weight[1 - linear.labels] - linear.weight[linear.labels]).sign().view_as(points)
    assert torch.allclose(points, linear.images + 0.2 * towards, atol=1e-6)


@given(st.integers(9, 3000), st.integers(1, 12), st.sampled_from([16, 100, 5000]), st.sampled_from(["pgd", "ibp"]))
def test_a_schedule_rises_to_full_strength_and_ends_in_a_check(images, epochs, batch_size, method):
    options = HardenOptions(epochs=epochs, batch_size=batch_size, method=method)
    schedule = Schedule(make_recipe(options, ("linf", EPS), {}, images, 28), images)
    strengths = [*map(schedule.strength, range(schedule.updates))]
    assert strengths == sorted(strengths)
    assert strengths[-1] == 1
    assert strengths[0] < 1 or schedule.updates < 7
    assert all(0 < schedule.rate(done) <= 1 for done in range(schedule.updates))
    assert schedule.is_check(schedule.updates)


@pytest.mark.parametrize(("images", "epochs", "checks"), [(270, 1, 1), (270, 30, 20), (20_000, 2, 4), (59_000, 2, 8)])
def test_a_short_training_is_not_mostly_checks(images, epochs, checks):
    schedule = Schedule(make_recipe(HardenOptions(epochs=epochs), ("linf", EPS), {}, images, 28), images)
    assert sum(map(schedule.is_check, range(1, schedule.updates + 1))) == checks


def test_a_trained_body_under_a_new_head_is_only_fine_tuned():
    torch.manual_seed(0)
    new, trained = torch.randn(50, 100), torch.distributions.Laplace(0, 1).sample((50, 100))
    layers = [nn.Parameter(0.02 * weight / weight.square().mean().sqrt()) for weight in (trained, new)]
    body, head, _ = (group["peak"] for group in make_optimiser(layers, None, from_scratch=True).param_groups)
    tuned = [group["peak"] for group in make_optimiser(layers, None, from_scratch=False).param_groups]
    assert tuned == pytest.approx([body] * 3)
    assert head > 3 * body


@pytest.mark.parametrize("method", ["pgd", "trades"])
def test_batch_norm_learns_once_an_update_and_never_from_the_attacks_steps(method, tmp_path):
    hardened = brinell.harden(with_batch_norm(), two_cues(320), out=tmp_path, method=method, **QUICK)
    assert hardened.model[1].num_batches_tracked == round(hardened.training.history.chosen.epoch * 9)
    assert not hardened.model.training


def test_the_callers_model_and_random_state_are_untouched_and_frozen_layers_stay(tmp_path):
    model = with_batch_norm()
    model[:2].requires_grad_(False)
    before, states = copy.deepcopy(model.state_dict()), (torch.get_rng_state(), random.getstate())
    with torch.no_grad():
        after = brinell.harden(model, two_cues(100), out=tmp_path, **QUICK).model.state_dict()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert model[5].weight.grad is None
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()
    assert {name for name in before if not torch.equal(before[name], after[name])} == {"5.weight", "5.bias"}


def test_a_rounding_inside_the_model_does_not_blunt_the_training_attack(tmp_path):
    class Rounded(nn.Sequential):
        def forward(self, images):
            return super().forward((images * 255).round() / 255)

    history = brinell.harden(Rounded(*trusting()), two_cues(320), out=tmp_path, **QUICK).training.history
    assert (history.start.clean, history.start.robust) == (1, 0)


def test_an_attack_that_is_dodged_is_rolled_back_and_strengthened(tmp_path, monkeypatch):
    real = objectives.hardest

    def dodged_in_one_step(model, images, labels, norm, eps, steps, dice):
        return images if steps == 1 and eps == EPS else real(model, images, labels, norm, eps, steps, dice)

    monkeypatch.setattr(objectives, "hardest", dodged_in_one_step)
    history = brinell.harden(trusting(), two_cues(320), out=tmp_path, method="fgsm", **QUICK).training.history
    (back,) = history.rollbacks
    assert "catastrophic overfitting" in back.reason
    assert back.remedy == "2 attack steps"
    assert back.to_epoch < back.epoch
    assert history.checkpoints[-1].epoch == 2


@pytest.mark.parametrize("always", [False, True])
def test_a_nan_gradient_never_reaches_the_weights(always, tmp_path, monkeypatch):
    calls, real = itertools.count(), objectives.Standard.loss
    monkeypatch.setattr(
        objectives.Standard, "loss", lambda *given: real(*given) * (torch.nan if always or next(calls) == 7 else 1)
    )
    if always:
        with pytest.raises(brinell.InputError, match="NaN"):
            brinell.harden(trusting(), two_cues(320), out=tmp_path, method="standard", **QUICK)
        return
    hardened = brinell.harden(trusting(), two_cues(320), out=tmp_path, method="standard", **QUICK)
    assert [back.remedy for back in hardened.training.history.rollbacks] == ["1/4 of the learning rate"]
    assert hardened.model[1].weight.isfinite().all()


def test_the_best_checkpoint_is_kept_and_not_the_last(tmp_path, monkeypatch):
    calls, real = itertools.count(), objectives.Standard.loss

    def later_with_wrong_labels(objective, lesson):
        return real(objective, lesson if next(calls) < 6 else lesson._replace(labels=1 - lesson.labels))

    monkeypatch.setattr(objectives.Standard, "loss", later_with_wrong_labels)
    images, labels = two_cues(320)
    options = QUICK | {"method": "standard", "learning_rate": 0.5}
    model = trusting()
    nn.init.zeros_(model[1].bias)
    hardened = brinell.harden(model, (images, labels), out=tmp_path, mean=0.5, **options)
    history = hardened.training.history
    assert history.checkpoints[-1].scores.clean < history.chosen.scores.clean == 1
    assert (hardened.model(images - 0.5).argmax(1) == labels).double().mean() > 0.9


RESUMED = QUICK | {"augment": "shift,flip", "corruptions": "gaussian_noise"}


def train_until_killed(folder, update):
    def on_progress(stage, done, _total):
        if (stage, done) == ("training", update):
            os.kill(os.getpid(), signal.SIGKILL)

    loop._SECONDS_BETWEEN_SAVES = 0
    brinell.harden(with_batch_norm(), two_cues(320), out=folder, on_progress=on_progress, **RESUMED)


def test_a_killed_training_resumes_to_the_same_weights(tmp_path):
    process = multiprocessing.get_context("spawn").Process(target=train_until_killed, args=(tmp_path / "killed", 11))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL

    def finish(name):
        updates = []
        note = lambda stage, done, _: updates.append(done) if stage == "training" else None  # noqa: E731
        hardened = brinell.harden(with_batch_norm(), two_cues(320), out=tmp_path / name, on_progress=note, **RESUMED)
        return load_file(hardened.weights), hardened.training, updates[:1]

    resumed, unbroken, again = finish("killed"), finish("unbroken"), finish("killed")
    assert (resumed[2], unbroken[2], again[2]) == ([11], [0], [])
    torch.testing.assert_close(resumed[0], unbroken[0], rtol=0, atol=0)
    assert resumed[1] == unbroken[1] == again[1]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"eps": 0.05}, "eps"),
        ({"seed": 1}, "seed"),
        ({"learning_rate": 0.01}, "learning rate"),
        ({"std": 0.9}, "preprocessing"),
        ({"train": two_cues(64, seed=1)}, "training images"),
        ({"model": with_batch_norm()}, "model"),
    ],
)
def test_a_changed_set_up_is_refused_by_name(change, name, tmp_path):
    usual = {"model": trusting(), "train": two_cues(64), "out": tmp_path, "method": "standard", **QUICK}
    weights = brinell.harden(**usual).weights.read_bytes()
    with pytest.raises(brinell.InputError, match=f"differs in its {name}:"):
        brinell.harden(**usual | change)
    assert (tmp_path / "weights.safetensors").read_bytes() == weights


def test_a_batch_that_does_not_fit_is_refused_and_a_smaller_one_then_trains_into_the_same_folder(tmp_path):
    def cramped(module, inputs):
        if module.training and len(inputs[0]) > 20:
            raise torch.OutOfMemoryError

    model = trusting()
    model.register_forward_pre_hook(cramped)
    with pytest.raises(brinell.InputError, match="32 images at a time runs out of memory: lower --batch-size"):
        brinell.harden(model, two_cues(64), out=tmp_path, **QUICK)
    assert brinell.harden(model, two_cues(64), out=tmp_path, **QUICK | {"batch_size": 16}).training.history
