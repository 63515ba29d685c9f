"""brinell check"""

from pathlib import Path
from typing import Any

import brinell
from brinell.cli import starter, terminal
from brinell.cli.status import DONE
from brinell.config import make_config
from brinell.store.database import check_run_folder


def run(model: str, data: str, out: str | None, write_config: str | None, config: str | None, **options: Any) -> int:
    settings = make_config(options, config)
    if out:
        check_run_folder(Path(out))
    if write_config:
        starter.check_free(Path(write_config))
    found = brinell.check(model, data, config=config, **options)
    if write_config:
        starter.write(Path(write_config), settings, found.classes)
    terminal.show_check(found, write_config)
    return DONE
