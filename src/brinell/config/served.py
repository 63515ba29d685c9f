"""The options of a model behind a URL."""

from brinell.config.fields import Options


class ServedOptions(Options):
    pass
