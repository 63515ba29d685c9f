"""The attacks of an outsider, who can only query the model."""

from brinell.evaluation.setup import Setup
from brinell.store.outsider_records import OutsiderHeader


def outsider_header(setup: Setup) -> OutsiderHeader:
    return OutsiderHeader()
