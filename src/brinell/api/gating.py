"""Join a run to its gate."""

from collections.abc import Mapping, Sequence

from brinell.analysis.comparison.matching import check_images, check_settings, match_unknown_sets, refusing_mismatch
from brinell.analysis.gate.limits import judges
from brinell.api.results import open_baseline
from brinell.config import Config
from brinell.config.gate import LimitOptions
from brinell.store.records import Header
from brinell.store.version import pack


def with_gate(header: Header, config: Config, digests: Mapping[str, Sequence[bytes]], labels: Sequence[int]) -> Header:
    """Add the limits. Whatever would make the gate meaningless is refused here, before any work.

    A check reads too few images to have `digests`, so it compares only the settings.
    """
    baseline = open_baseline(config.baseline) if config.baseline else None
    # Only the settings of the shifted set's own run say that it has none. The main run's gate covers both.
    is_shifted = config.shifted is None and "shifted" in config.model_fields_set
    if baseline and (old := baseline.shifted if is_shifted else baseline.run):
        with refusing_mismatch(f"{'the shifted set of ' * is_shifted}the baseline {baseline.name}", "this run"):
            check_settings(old.header, header)
            if digests:
                check_images(old, header, digests[""], labels)
                match_unknown_sets(old, {name: digests[name] for name in header.ood})
    if is_shifted:
        return header
    limits = LimitOptions(**config.model_dump(include=set(LimitOptions.model_fields)))
    header = header.model_copy(update={"limits": limits, "baseline": baseline and pack(baseline)})
    judges(header)
    return header
