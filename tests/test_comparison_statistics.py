import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from brinell.analysis.comparison.paired import SIGNIFICANCE, change_interval, corrected_p_values, images_needed


def column(worse, better, same=0):
    return np.repeat([1.0, -1.0, 0.0], [worse, better, same])


def close_to(exact):
    """Within four standard errors of the sampled swaps."""
    return pytest.approx(exact, abs=4 * (exact * max(1 - exact, 0) / 5000) ** 0.5 + 5e-4)


@given(st.integers(1, 40), st.integers(0, 40), st.integers(0, 5))
def test_one_figure_gets_mcnemars_exact_test_however_many_others_stand_still(worse, better, still):
    moves = np.column_stack([column(worse, better, 9), np.zeros((worse + better + 9, still))])
    first, *others = corrected_p_values(moves, np.ones(1 + still))
    assert first == close_to(stats.binomtest(worse, worse + better).pvalue)
    assert others == [1] * still


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_several_figures_agree_with_trying_every_swap(seed):
    moves, sizes = np.random.default_rng(seed).choice([-1.0, 0, 1, 1, 1], (11, 4)), np.array([1, 3, 3, 3])

    def weighted(signs):
        return stats.norm.sf(np.abs(signs @ moves) / np.linalg.norm(moves, axis=0)) * sizes

    seen, swapped = weighted(np.ones(11)), weighted(np.array([*itertools.product((-1, 1), repeat=11)]))
    exact, left, so_far = {}, np.argsort(seen).tolist(), 0
    while left:
        so_far = max(so_far, (swapped[:, left].min(1) <= seen[left[0]] * (1 + 1e-6)).mean())
        exact[left.pop(0)] = so_far
    assert corrected_p_values(moves, sizes).tolist() == [close_to(exact[figure]) for figure in range(4)]


def test_seventy_copies_of_a_figure_cost_no_power():
    moves = column(20, 6)[:, None]
    assert (
        corrected_p_values(moves.repeat(70, 1), np.full(70, 70)).tolist()
        == [corrected_p_values(moves, np.ones(1))[0]] * 70
    )


def test_chance_alone_seldom_moves_one_of_many_figures():
    dice, alarms, uncorrected = np.random.default_rng(0), 0, 0
    for _ in range(100):
        moves = dice.choice([-1.0, 0, 1], (60, 40))
        alarms += corrected_p_values(moves, np.full(40, 40)).min() <= SIGNIFICANCE
        uncorrected += (np.abs(moves.sum(0)) / np.linalg.norm(moves, axis=0)).max() > stats.norm.isf(SIGNIFICANCE / 2)
    assert alarms <= 6
    assert uncorrected > 40


@given(st.integers(0, 50), st.integers(0, 50), st.integers(1, 500))
def test_the_interval_is_bonett_and_prices_and_holds_the_change(worse, better, same):
    changes = column(worse, better, same)
    count = len(changes) + 2
    up, down = (worse + 1) / count, (better + 1) / count
    half = stats.norm.isf(0.025) * ((up + down - (up - down) ** 2) / count) ** 0.5
    low, high = change_interval(changes, np.arange(len(changes)))
    assert (low, high) == pytest.approx((max(up - down - half, -1), min(up - down + half, 1)))
    assert low < changes.mean() < high


@pytest.mark.parametrize(("change", "churn"), [(0.08, 0), (0.08, 0.1), (0.02, 0.04), (0.16, 0.3)])
def test_the_images_said_to_be_needed_find_the_change_four_times_in_five(change, churn):
    def power(images):
        shares = [change + churn / 2, churn / 2, 1 - change - churn]
        worse, better, _ = np.random.default_rng(0).multinomial(images, shares, 4000).T
        return (2 * stats.binom.cdf(better, worse + better, 0.5) <= SIGNIFICANCE / 80).mean()

    needed = images_needed(change, churn, tests=80)
    assert power(needed // 2) < 0.6 < 0.76 < power(needed)
