"""The options of certification."""

from brinell.config.fields import Options


class CertifyOptions(Options):
    certify: bool = False
    """Also prove a lower bound on accuracy under attack."""
