"""The default search for an attacker who sees scores."""

from torch import Tensor

from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.transfer import transfer
from brinell.attacks.square_moves import moves_for
from brinell.core.norms import per_image, pick


def search_with_scores(oracle: Oracle, rows: Tensor, eps: Tensor) -> bool:
    """Returns whether it learned from other images."""
    search, moves = oracle.search, moves_for(oracle.search)
    if oracle.surrogates:
        transfer(oracle, rows, eps)
    change, lowest, tries = moves.first(search.images[rows], eps), search.clean_margin[rows] + float("inf"), 0
    while (going := oracle.going(rows, eps)).any():
        rows, eps, change, lowest = rows[going], eps[going], change[going], lowest[going]
        images = search.images[rows]
        trial = moves.next(change, 0.3 / (1 + tries / 20), images, eps) if tries else change
        margin = search.goal[rows].margin(oracle.ask(rows, (images + trial * per_image(eps, images)).clamp(0, 1)))
        change, lowest, tries = pick(margin < lowest, trial, change), lowest.minimum(margin), tries + 1
    return False
