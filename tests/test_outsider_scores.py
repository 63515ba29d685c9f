"""NES, Bandits, transfer and the default search with scores."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from brinell.attacks.named.catalogue import resolve
from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.auto import search_with_scores
from brinell.attacks.outsider.scores.beliefs import Attention, Slope, blurred
from brinell.attacks.outsider.scores.chooser import Chooser, Trait
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import NORMS
from brinell.core.search import Search
from tests.linear import Linear

nes, bandits, transfer = (resolve(name).spend for name in ("nes", "bandits", "transfer"))
ATTACKS = [nes, bandits, transfer, search_with_scores]


def as_model(forward, classes=3, **traits):
    return Model(forward, forward, classes, torch.device("cpu"), 100, **traits)


def attacked(attack, model, images, goal, eps, *, norm="linf", budget=200, seed=0, surrogates=()):
    search = Search(model, images, goal, NORMS[norm], [eps], seed)
    oracle, rows = Oracle(search, budget, surrogates), search.standing()
    attack(oracle, rows, search.radii[search.level[rows]])
    return oracle


def on_linear(attack, linear, eps, forward=None, eight_bit=False, **options):
    model, goal = as_model(forward or linear, eight_bit=eight_bit), Goal.untargeted(linear.labels, 3)
    return attacked(attack, model, linear.images, goal, eps, **options)


def exact_distances(linear, norm):
    weight, logits = linear.weight.detach(), linear(linear.images).detach()
    margins = logits.gather(1, linear.labels[:, None]) - logits
    return (margins / torch.cdist(weight[linear.labels], weight, p=NORMS[norm].dual_order)).nan_to_num(1e9).amin(1)


@settings(max_examples=24, deadline=None, derandomize=True)
@given(
    attack=st.sampled_from(ATTACKS),
    norm=st.sampled_from(list(NORMS)),
    shape=st.tuples(st.integers(1, 4), st.integers(1, 20), st.integers(1, 20)),
    count=st.integers(1, 5),
    budget=st.integers(1, 25),
    aimed=st.booleans(),
    seed=st.integers(0, 99),
)
def test_every_query_is_allowed_and_counted_and_repeats(attack, norm, shape, count, budget, aimed, seed):
    linear, eps = Linear(count=count, shape=shape, seed=seed), 0.01
    images = (linear.images * 4 - 1.5).clamp(0, 1)
    labels = linear(images).argmax(1)
    goal = Goal.towards(labels, functional.one_hot((labels + 1) % 3, 3) > 0) if aimed else Goal.untargeted(labels, 3)

    def queries():
        asked = []
        model = as_model(lambda points: asked.append(points.clone()) or linear(points))
        options = {"norm": norm, "budget": budget, "seed": seed, "surrogates": [as_model(Linear(shape=shape))]}
        return attacked(attack, model, images, goal, eps, **options).spent, torch.cat(asked)

    state = torch.get_rng_state()
    spent, points = queries()
    assert len(points) == spent.sum()
    assert spent.max() <= budget
    assert ((points >= 0) & (points <= 1)).all()
    assert (
        torch.cdist(points.flatten(1).double(), images.flatten(1).double(), NORMS[norm].order).amin(1).max()
        <= eps * 1.001
    )
    assert torch.equal(points, queries()[1])
    assert torch.equal(state, torch.get_rng_state())


def test_auto_finds_exactly_the_breakable_images_of_a_linear_model():
    linear = Linear()
    oracle = on_linear(search_with_scores, linear, linear.eps, budget=600)
    assert oracle.search.distance.isinf().tolist() == linear.survivors


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("attack", ATTACKS)
def test_images_well_within_reach_fall_and_those_beyond_stand(attack, norm):
    linear = Linear(count=16, shape=(3, 4, 4))
    exact = exact_distances(linear, norm)
    eps, surrogates = float(exact.median()), [as_model(linear)] if attack is transfer else []
    broken = on_linear(attack, linear, eps, norm=norm, budget=300, surrogates=surrogates).search.distance.isfinite()
    assert (exact < eps / 3).any()
    assert broken[exact < eps / 3].all()
    assert not broken[exact > eps * 1.001].any()


def test_transfer_asks_once_and_never_for_the_models_gradient():
    linear = Linear()
    oracle = on_linear(transfer, linear, linear.eps, lambda x: linear(x).detach(), surrogates=[as_model(linear)] * 2)
    assert oracle.spent.tolist() == [2] * 40
    assert oracle.search.model.passes == 80


def test_a_useless_surrogate_does_not_stop_the_search_and_a_good_one_shortens_it():
    linear = Linear()
    eps = 2 * float(linear.distances.max())
    useless, good = (
        on_linear(search_with_scores, linear, eps, budget=600, surrogates=[as_model(surrogate)])
        for surrogate in (lambda x: 0 * linear(x), linear)
    )
    assert useless.search.distance.isfinite().all()
    assert good.spent.tolist() == [2] * 40


def test_replies_steer_a_surrogate_that_believes_in_another_rival():
    """Only class 1 can win. The surrogate knows its slope, but takes class 2, which wants the opposite, for nearer."""
    images, goal = torch.full((3, 1, 8, 8), 0.5), Goal.untargeted(torch.zeros(3, dtype=torch.long), 3)

    def model(*bias):
        return as_model(
            lambda x: (x - 0.5).mean((1, 2, 3))[:, None] * torch.tensor([0, 100, -100]) + torch.tensor(bias)
        )

    options = {"surrogates": [model(0, -30, -1)], "budget": 2}
    assert attacked(transfer, model(0, -9, -30), images, goal, 0.1, **options).search.distance.isinf().all()
    assert (
        attacked(search_with_scores, model(0, -9, -30), images, goal, 0.1, **options).search.distance.isfinite().all()
    )


@pytest.mark.parametrize("attack", [nes, bandits, search_with_scores])
def test_rounded_scores_and_whole_levels_still_guide(attack):
    linear = Linear(count=12, shape=(3, 4, 4))
    eps = round(3 * float(linear.distances.median()) * 255) / 255

    def rounded(points):
        return linear(points).softmax(1).round(decimals=2).clamp_min(1e-3).log()

    oracle = on_linear(attack, linear, eps, rounded, eight_bit=True, budget=400)
    assert oracle.search.distance[linear.distances < eps / 3].isfinite().all()


@pytest.mark.parametrize("attack", [nes, bandits, search_with_scores])
@pytest.mark.parametrize("reply", [0.0, -torch.inf, torch.nan])
def test_replies_that_say_nothing_give_no_failure_and_no_bad_query(attack, reply):
    images, labels = Linear(count=3).images, torch.zeros(3, dtype=torch.long)

    def forward(points):
        assert points.isfinite().all()
        clean = (points[:, None] == images).flatten(2).all(2).any(1, keepdim=True)
        return torch.tensor([1.0, 0, 0]).where(clean, torch.tensor([1, reply, reply]))

    goal = Goal.towards(labels, functional.one_hot(labels + 1, 3) > 0)
    oracle = attacked(attack, as_model(forward), images, goal, 0.1, budget=41, surrogates=[as_model(Linear())])
    assert oracle.spent.tolist() == [41] * 3
    assert oracle.search.distance.isinf().all()


def test_images_together_find_a_shared_weakness_sooner_than_alone():
    """The model fails only on a grey checkerboard over most of the image."""
    board = (torch.arange(16)[:, None] + torch.arange(16)) % 2 * 2.0 - 1
    images, goal = torch.full((40, 3, 16, 16), 0.5), Goal.untargeted(torch.zeros(40, dtype=torch.long), 2)
    model = as_model(lambda x: functional.pad(((x - 0.5) * board).mean((1, 2, 3)).abs()[:, None] - 0.08, (1, 0)), 2)
    together = attacked(search_with_scores, model, images, goal, 0.1)
    alone = [attacked(search_with_scores, model, images[:1], goal[:1], 0.1, budget=80, seed=seed) for seed in range(6)]
    assert together.search.distance.isfinite().all()
    assert together.spent.double().mean() < 0.6 * torch.cat([oracle.spent for oracle in alone]).double().mean()


@pytest.mark.parametrize(("count", "learned"), [(1, False), (5, True)])
def test_auto_says_whether_it_learned_from_other_images(count, learned):
    said = []
    on_linear(lambda *given: said.append(search_with_scores(*given)), Linear(count=count), 1e-5, budget=8)
    assert said == [learned]


def test_a_chooser_moves_to_what_pays_and_to_its_like():
    traits = Trait.ordered([1] * 5, 0.4), Trait.unordered([1, 1], 0.1)
    chooser = Chooser(traits, torch.Generator().manual_seed(0))
    for _ in range(20):
        chosen = chooser.draw(50)
        chooser.learn(chosen, 5.0 * (torch.tensor([4, 1]) == chooser.values[:, chosen].T).all(1), 0.1)
    first, second = chooser.values[:, chooser.draw(2000)]
    assert first.bincount().argsort()[-2:].tolist() == [3, 4]
    assert second.double().mean() > 0.8


def test_beliefs_find_the_slope_and_the_place_of_a_linear_model():
    dice, at = torch.Generator().manual_seed(0), torch.zeros(1, dtype=torch.long)
    truth = torch.zeros(1, 1, 16, 16)
    truth[..., :4, 12:] = 1
    slope, attention = Slope(truth * 0), Attention(truth * 0)
    for down, across in torch.randint(13, (300, 2), generator=dice).tolist():
        step = torch.zeros_like(truth)
        step[..., down : down + 4, across : across + 4] = torch.randn(4, 4, generator=dice)
        gain = (step * (truth + 0.01)).sum().view(1)
        slope.learn(at, step, gain)
        attention.learn(at, step, gain)
    assert functional.cosine_similarity(slope.mean.flatten(), truth.flatten(), 0) > 0.7
    down, across = attention.places(at.expand(200), dice)
    assert ((down < 0.5) & (across > 0.5)).double().mean() > 0.8


@pytest.mark.parametrize("reach", [0, 1, 3])
def test_blur_equals_average_pooling(reach):
    images = Linear(shape=(3, 5, 9)).images
    pooled = functional.avg_pool2d(functional.pad(images, [reach] * 4, mode="replicate"), 2 * reach + 1, 1)
    torch.testing.assert_close(blurred(images, reach), pooled)
