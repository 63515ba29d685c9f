"""Brinell's search with labels only."""

from torch import Tensor

from brinell.attacks.outsider.labels.hop_skip_jump import hop_skip_jump
from brinell.attacks.outsider.labels.rays import rays
from brinell.attacks.outsider.oracle import Oracle
from brinell.core.norms import Linf


def search_with_labels(oracle: Oracle, rows: Tensor, eps: Tensor) -> bool:
    """Returns whether it learned from other images."""
    (rays if isinstance(oracle.search.norm, Linf) else hop_skip_jump)(oracle, rows, eps)
    return False
