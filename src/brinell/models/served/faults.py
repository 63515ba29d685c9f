"""What can go wrong on the service's side."""


class ServiceError(ConnectionError):
    """The service gave no usable answer. The run stops, and can be resumed."""


class Garbled(Exception):
    """A reply makes no sense. `quote` is the service's own text, which is scrubbed and put for the message's {}."""

    def __init__(self, message: str, quote: str = "") -> None:
        super().__init__(message)
        self.quote = quote


class Ambiguous(Garbled):
    """A reply can be read in several ways, so the user has to choose."""
