"""The options of hardening."""

from brinell.config.model import ModelOptions


class HardenOptions(ModelOptions):
    """Every option of harden."""
