"""The options of attacks that see only what a client sees."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt

from brinell.config.fields import COUNT, Flag, Options, Word, specs

Access = Literal["white-box", "scores", "labels"]


class OutsiderOptions(Options):
    access: Annotated[Access | None, Word] = None
    """What the attacker sees: white-box, scores or labels (default: all that the model allows)."""
    queries: Annotated[PositiveInt | None, COUNT] = None
    """The most queries about one image, over all radii (default: 1000 with --access, fewer if --budget asks it).
    With white-box access it enlarges the black-box test."""
    surrogate: Annotated[tuple[Any, ...], BeforeValidator(specs), Flag("MODEL", repeats=True, names="models")] = ()
    """A model of the attacker's own, whose failures may transfer. Repeat it for several."""
