"""The default search for an attacker who sees scores.

Like Square, it changes one region at a time and keeps what helps. Unlike Square, it has many kinds of pattern and
region, and learns from the replies for all its images which of them move this model.
"""

import torch
from torch import Tensor

from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.proposals import Proposals
from brinell.attacks.outsider.scores.standing import Standing
from brinell.attacks.outsider.scores.transfer import Pursuit
from brinell.core.norms import L1

_OPENING_ROUNDS, _OPENING_AFTER_TRANSFER = 8, 4
_LARGEST_REWARD = 10
# The surrogates lead until so many replies in a row have each gained less than this share of what is left.
_PATIENCE, _LEAST_GAIN = 3, 0.05
_STEPS_PER_QUERY = 5


def search_with_scores(oracle: Oracle, rows: Tensor, eps: Tensor) -> bool:
    """Returns whether it learned from other images."""
    going = oracle.going(rows, eps)
    if not going.any():
        return False
    rows, eps = rows[going], eps[going]
    standing = Standing(oracle, rows, eps)
    pursuit = Pursuit(oracle.surrogates, oracle.search, rows, eps) if oracle.surrogates else None
    proposals, clean_cost = Proposals(oracle, standing, pursuit), standing.cost.clone()
    at = torch.arange(len(rows), device=rows.device)
    if pursuit:
        _follow(pursuit, standing, oracle, rows)
    opening_rounds = _OPENING_AFTER_TRANSFER if pursuit else _OPENING_ROUNDS
    if isinstance(standing.norm, L1):
        # Whole textures spread so small a change too thin.
        opening_rounds = 1
    done, usual = 0, _UsualGain()
    while len(at := at[oracle.going(rows[at], eps[at])]):
        opening, so_far = done < opening_rounds, (clean_cost[at] - standing.cost[at]).nan_to_num(0, 0, 0)
        gain = standing.attempt(at, proposals.next(at, opening=opening))
        if done == opening_rounds:
            usual = _UsualGain()
        # Each opening texture starts afresh, and only the strongest of them counts.
        gain = (so_far + gain).clamp_min(0).square() if opening else gain.clamp_min(0)
        proposals.learn(usual.rewards(gain.float().cpu(), done), forget=1 / (4 + done / 2))
        done += 1
    return len(rows) > 1 and done > 1


def _follow(pursuit: Pursuit, standing: Standing, oracle: Oracle, rows: Tensor) -> None:
    """Steps on the surrogates cost no query, and each reply tells them which rivals to raise."""
    at, stalled = torch.arange(len(rows), device=rows.device), torch.zeros_like(rows)
    while len(at := at[oracle.going(rows[at], standing.eps[at]) & (stalled[at] < _PATIENCE)]):
        points = pursuit.advance(at, _STEPS_PER_QUERY, standing.logits[at])
        gain = standing.attempt(at, standing.change_to(at, points))
        stalled[at] = (stalled[at] + 1).masked_fill(gain > _LEAST_GAIN * standing.cost[at].abs(), 0)


class _UsualGain:
    """Gains shrink as a search goes on, so each is judged beside those of the last tenth of the rounds."""

    def __init__(self) -> None:
        self._total = self._count = 0.0

    def rewards(self, gains: Tensor, rounds: int) -> Tensor:
        kept = rounds / (rounds + 10)
        self._total, self._count = self._total * kept + float(gains.sum()), self._count * kept + len(gains)
        return (gains * self._count / self._total).nan_to_num(0).clamp_max(_LARGEST_REWARD)
