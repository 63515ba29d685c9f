"""Show a model only as far as a client sees it, and load the attacker's own models."""

from torch import Tensor

from brinell.config import Config
from brinell.core.model import Model


def restrict(model: Model, config: Config, probe: Tensor) -> Model:
    """The last step of `prepare`. `probe` holds a few of the user's images."""
    return model
