"""Join a run to its gate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from brinell.analysis.comparison.matching import check_images, check_settings, match_unknown_sets, refusing_mismatch
from brinell.analysis.gate.limits import judges
from brinell.api.results import open_baseline
from brinell.config import Config
from brinell.config.gate import LimitOptions
from brinell.store.records import Header
from brinell.store.version import Version, pack


class ReadSet(NamedTuple):
    header: Header
    digests: Mapping[str, Sequence[bytes]]
    """Of the test images under "", and of each unknown set under its name."""
    labels: Sequence[int]


def with_gate(header: Header, config: Config, sets: Sequence[ReadSet] = ()) -> Header:
    """Add the limits and the baseline. Whatever would make the gate meaningless is refused here, before any work.

    `sets` are the test set and any shifted one, where their images have been read.
    """
    baseline = open_baseline(config.baseline) if config.baseline else None
    if baseline:
        _refuse_mismatch(baseline, header, sets)
    limits = LimitOptions(**config.model_dump(include=set(LimitOptions.model_fields)))
    header = header.model_copy(update={"limits": limits, "baseline": baseline and pack(baseline)})
    judges(header)
    return header


def _refuse_mismatch(baseline: Version, header: Header, sets: Sequence[ReadSet]) -> None:
    name = f"the baseline {baseline.name}"
    with refusing_mismatch(name, "this run"):
        check_settings(baseline.run.header, header)
    for title, old, new in zip(
        (name, f"the shifted set of {name}"), (baseline.run, baseline.shifted), sets, strict=False
    ):
        if old:
            with refusing_mismatch(title, "this run"):
                check_settings(old.header, new.header)
                check_images(old, new.header, new.digests[""], new.labels)
                match_unknown_sets(old, {each: new.digests[each] for each in new.header.ood})
