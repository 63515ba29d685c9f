"""Models that mislead an ordinary attack: what is found, what is done, and what is reported."""

import numpy as np
import pytest
import torch
from torch import nn

import brinell
from brinell.core.soft_backward import SoftBackward
from tests.linear import Linear


def kinds(result):
    return {finding.kind for finding in result.findings}


class Thresholded(nn.Module):
    """A linear model of how far each pixel lies outside a dead zone, in which every clean pixel rests."""

    def __init__(self, leak):
        super().__init__()
        dice = torch.Generator().manual_seed(0)
        self.images, self.labels = 0.5 + 0.02 * torch.rand(30, 1, 6, 6, generator=dice), torch.zeros(30).long()
        self.images[:, 0, 0] = torch.linspace(0.1, 0.4, 30)[:, None]
        self.front, self.leak = nn.Conv2d(1, 1, 1), leak
        self.front.weight.data.fill_(1)
        self.front.bias.data.fill_(-0.58)

    def forward(self, x):
        pushed = self.front(x).relu().flatten(1).sum(1)
        lead = 0.3 + self.leak * x[:, 0, 0].mean(1) - pushed
        return torch.stack([lead, 0 * lead], 1)


@pytest.mark.parametrize(("leak", "kind"), [(0, "zero"), (0.05, "flat")])
def test_a_flat_region_is_crossed(leak, kind):
    model = Thresholded(leak)
    assert brinell.attack(model, model.images, model.labels, 0.1, method="bim").robust().all()
    result = brinell.attack(model, model.images, model.labels, 0.1)
    assert not result.robust().any()
    assert kind in kinds(result)


def test_noisy_gradients_are_named_and_overcome():
    model = Linear(count=30)
    weights = nn.Sequential(nn.Flatten(), nn.Linear(192, 192), nn.Unflatten(1, (3, 8, 8)))
    weights[1].weight.data, weights[1].bias.data = torch.eye(192), torch.zeros(192)
    shattered = lambda x: model((h := weights(x)) + 1e-4 * (h * 1e5).sin())  # noqa: E731
    result = brinell.attack(shattered, *model.data, model.eps)
    assert kinds(result) & {"noisy", "random-search"}
    assert result.robust().sum() <= sum(model.survivors) + 1


def test_saturated_scores_are_named_and_cost_nothing():
    model = Linear(scale=1000)
    figures = brinell.evaluate(model, model.data, eps=model.eps, only="adversarial").summary.adversarial
    assert (kinds(figures), figures.curve[0].robust) == ({"saturated"}, sum(model.survivors))
    assert figures.plain_pgd.robust > 35


def test_a_rounding_step_gets_the_true_figure_and_plain_pgd_beside_it(cli, tmp_path):
    model = Linear(scale=0.3)
    rounded = lambda x: model((x * 255).round() / 255)  # noqa: E731
    summary = brinell.evaluate(rounded, model.data, eps="8/255", only="adversarial", out=tmp_path).summary
    figures, truth = summary.adversarial, int((model.distances > 8 / 255).sum())
    assert (summary.status, kinds(figures), figures.curve[0].robust) == ("done", {"blocked"}, truth)
    assert figures.plain_pgd.robust > truth + 15
    status, text, _ = cli("report", tmp_path)
    assert status == 0
    for place in (text, (tmp_path / "report.html").read_text()):
        assert "masked by a rounding step" in place
        assert f"would have claimed {figures.plain_pgd.accuracy:.1%}".replace("100.0", "100") in place


def test_a_model_that_no_change_can_move_is_inconclusive(linear):
    constant = lambda x: linear(x) * 1e-3 + torch.tensor([10.0, 0, 0], device=x.device)  # noqa: E731
    with pytest.warns(UserWarning, match="no limit on the change"):
        result = brinell.attack(constant, linear.images[:4], linear.labels[:4] * 0, 0.03)
    assert (result.conclusive, "unbounded" in kinds(result)) == (False, True)


@pytest.mark.parametrize("sigma", [0.02, 0.2])
def test_the_figure_of_a_random_model_holds_on_fresh_draws(sigma):
    model = Linear(classes=2, count=60)
    noisy = lambda x: model(x + sigma * torch.randn_like(x))  # noqa: E731
    result = brinell.attack(noisy, *model.data, model.eps)
    assert (kinds(result), result.conclusive) == ({"random"}, True)
    # The margin on a draw is Gaussian about the bare model's.
    lead = model(result.adversarial).detach().diff()[:, 0] * (2 * model.labels - 1)
    slope = model.weight.detach().diff(dim=0)
    held = torch.special.ndtr(lead / (sigma * slope.norm()))
    held_at_worst = torch.special.ndtr((model.distances - model.eps) * slope.abs().sum() / (sigma * slope.norm()))
    assert held[result.distance.isfinite() & result.attacked].max() < 0.5
    assert abs(held.mean() - result.robust().double().mean()) < 0.1
    assert held_at_worst[result.robust()].min() > 0.38


def test_lucky_draws_break_nothing():
    model = Linear(classes=2, count=20)
    slips = lambda x: model(x) * torch.where(torch.rand(len(x), 1) < 0.2, -1, 1)  # noqa: E731
    run = brinell.evaluate(slips, model.data, eps=1e-4, only="adversarial", attacks="pgd:restarts=1", effort="quick")
    assert not ((run.distances > 0) & (run.distances < 1)).any()
    assert run.summary.adversarial.curve[0].expected_accuracy == pytest.approx(0.8, abs=0.06)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("chance", [0.3, 0.03])
def test_rare_noise_from_a_generator_of_its_own_never_gives_a_sure_wrong_figure(chance):
    model, dice = Linear(classes=2, count=30), np.random.default_rng(6)

    def noisy(x):
        return model(x) + torch.tensor(dice.normal(0, 30, (len(x), 2)) * (dice.random() < chance)).to(x)

    result = brinell.attack(noisy, *model.data, model.eps, effort="quick")
    lucky = ~result.robust() & result.attacked & torch.tensor(model.survivors)
    assert not result.conclusive or lucky.sum() <= 1


def test_a_random_model_has_no_success_at_eps_0():
    model = Linear(classes=2, count=60)
    noisy = lambda x: model(x + 0.1 * torch.randn_like(x))  # noqa: E731
    assert brinell.evaluate(noisy, model.data, eps=0, only="adversarial").summary.adversarial.curve[0].broken == 0


@pytest.mark.parametrize("step", [torch.no_grad()(torch.clone), lambda x: torch.from_numpy(x.cpu().numpy()).to(x)])
def test_a_blocking_step_that_only_attacks_reach(step):
    model = Linear(count=24)
    off_grid = lambda x: (torch.sin(x * 255 * torch.pi).abs() > 0.9).any()  # noqa: E731
    result = brinell.attack(lambda x: model(step(x) if off_grid(x) else x), *model.data, 2.5 / 255)
    assert result.robust().tolist() == (model.distances > 2.5 / 255).tolist()
    assert "blocked" in kinds(result)


@pytest.mark.filterwarnings("ignore")
def test_findings_claim_only_what_the_chosen_attack_did():
    model = Linear(scale=1e4)
    stalled = brinell.attack(model, *model.data, model.eps, method="pgd", loss="plain-ce")
    assert (kinds(stalled), stalled.conclusive) == ({"saturated"}, False)
    detached = lambda x: model(x.detach())  # noqa: E731
    assert not brinell.attack(detached, *model.data, model.eps, method="square", queries=5).findings


@pytest.mark.parametrize("last", [lambda z: (z * 100).softmax(1).log(), lambda z: z + 1e4])
def test_infinite_log_probabilities_and_a_large_offset_change_nothing(last):
    model = Linear(classes=2)
    assert brinell.attack(lambda x: last(model(x)), *model.data, model.eps).robust().tolist() == model.survivors


def test_a_coin_flipped_once_per_call_is_noticed(linear):
    flips = lambda x: linear(x.flip(3) if torch.rand(()) < 0.2 else x)  # noqa: E731
    assert all(brinell.check(flips, linear.data, seed=seed, allow_chance=True).model.random for seed in range(5))


@pytest.mark.parametrize("last", [nn.ReLU(), nn.ReLU(inplace=True), nn.ReLU6(), nn.GELU(), nn.Tanh(), torch.relu_])
def test_a_soft_backward_pass_keeps_values_and_averages_slopes(last):
    values = torch.tensor([[-3.0, -0.1, 0.1, 3.0]], requires_grad=True)
    with SoftBackward(torch.tensor([0.5])):
        result = last(values.clone())
    assert torch.equal(result, last(values.detach().clone()))
    span, plain = 0.5 * values.detach().std(correction=0), values.detach()
    expected = (last(plain + span) - last(plain - span)) / (2 * span)
    assert torch.allclose(torch.autograd.grad(result.sum(), values)[0], expected)
