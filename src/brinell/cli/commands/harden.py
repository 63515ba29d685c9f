"""brinell harden"""

from typing import Any

import brinell
from brinell.cli.bars import progress_bars
from brinell.config.harden import HardenOptions
from brinell.config.reading import read_options


def run(model: str, train: str, out: str, config: str | None, **options: Any) -> int:
    read_options(HardenOptions, options, config)  # A mistyped option is refused before torch is imported.
    from brinell.cli.hardening import conclude_hardening  # noqa: PLC0415

    with progress_bars() as on_progress:
        hardened = brinell.harden(model, train, out=out, config=config, on_progress=on_progress, **options)
    return conclude_hardening(hardened)
