"""The costs that apply to a run. This needs no torch, so that a stored run can be given new ones."""

from collections.abc import Mapping, Sequence

from brinell.config import Config
from brinell.data.costs import read_costs
from brinell.errors import InputError, printable
from brinell.store.risk_records import ANY, SEVERITIES, Costs


def costs_for(config: Config, classes: Sequence[str], stored: Costs | None = None) -> Costs | None:
    given = config.costs
    if given is None:
        if config.severe_limit is not None and stored is None:
            raise InputError("--severe-limit needs to know which errors are severe: add --costs FILE.")
        return stored
    listed = read_costs(given, classes, SEVERITIES, ANY, config.encoding)
    return Costs(source="the run's settings" if isinstance(given, Mapping) else printable(str(given)), listed=listed)
