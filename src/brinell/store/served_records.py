"""What a run stores about its served model."""

from pydantic import BaseModel, ConfigDict

SENT = "queries sent"
"""The name of the blob that holds a Sent."""


class ServedRecord(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    url: str
    """Without its query string."""
    protocol: str
    sends: str
    """The form in which the images left."""
    replies: str
    """What the replies held."""
    partial: bool
    """Whether scores were rounded, or given for the top few classes only."""
    batch: int
    """Images per request."""
    concurrency: int
    rate_limit: float | None
    """Requests per second; null where the limit was lifted."""
    budget: int
    most_queries: int
    """The most images that this set's tests could send, without retries and the copies that fill a fixed batch."""


class Sent(BaseModel):
    """Over all the starts of a run, with retries. It covers both the test set and a shifted set."""

    images: int
    requests: int
    retries: int


class ServedHeader(BaseModel):
    served: ServedRecord | None = None
