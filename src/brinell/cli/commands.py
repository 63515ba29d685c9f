"""The commands. Each returns whether its result is conclusive."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import brinell
from brinell.cli import starter, terminal
from brinell.cli.bars import progress_bars
from brinell.config import make_config
from brinell.report.files import REPORT_NAME
from brinell.store.database import check_run_folder

if TYPE_CHECKING:
    from brinell.api.results import Results


def demo(out: str) -> bool:
    from brinell.demo.example import run_demo  # noqa: PLC0415 - it imports torch

    with progress_bars() as on_progress:
        results = run_demo(Path(out), on_progress)
    return _show(results, Path(out, REPORT_NAME))


def check(model: str, data: str, out: str | None, write_config: str | None, config: str | None, **options: Any) -> bool:
    settings = make_config(options, config)
    if out:
        check_run_folder(Path(out))
    if write_config:
        starter.check_free(Path(write_config))
    found = brinell.check(model, data, config=config, **options)
    if write_config:
        starter.write(Path(write_config), settings, found.classes)
    terminal.show_check(found, write_config)
    return True


def evaluate(model: str, data: str, out: str, config: str | None, **options: Any) -> bool:
    make_config(options, config)  # A mistyped option is refused before torch is imported.
    with progress_bars() as on_progress:
        results = brinell.evaluate(model, data, out=out, config=config, on_progress=on_progress, **options)
    return _show(results, Path(out, REPORT_NAME))


def report(run: str, no_pictures: bool) -> bool:
    results = brinell.open_run(run)
    return _show(results, results.write_report(pictures=not no_pictures))


def _show(results: "Results", page: Path) -> bool:
    terminal.show_summary(results.summary, page)
    return results.summary.status == "done"
