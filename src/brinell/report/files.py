"""Write a run's readable files."""

import json
from contextlib import suppress
from pathlib import Path

from brinell.analysis.summary import Summary
from brinell.report.gate.junit import render_junit, render_unfinished
from brinell.report.gate.pull_request import render_markdown
from brinell.report.table import render_table
from brinell.store.database import STORE_NAME
from brinell.store.run import Run
from brinell.store.writing import replace_file

REPORT_NAME = "report.html"
SHAREABLE_REPORT_NAME = "report-no-pictures.html"

_SUMMARY, _JUNIT, _MARKDOWN = "summary.json", "junit.xml", "summary.md"
_UNFINISHED = "The last brinell command in this folder was refused or did not finish, so the gate has not passed."


def write_files(folder: Path, run: Run, summary: Summary, *, pictures: bool = True) -> Path:
    """Return the page that was asked for. The files that CI reads come last, so that a pass means that all is done."""
    from brinell.report.page import render_page  # noqa: PLC0415 - only a page needs matplotlib

    pages = {True: folder / REPORT_NAME, False: folder / SHAREABLE_REPORT_NAME}
    replace_file(folder / "images.csv", render_table(run))
    for with_pictures, page in pages.items():
        # The other page would go on showing an earlier gate.
        if with_pictures == pictures or page.exists():
            replace_file(page, render_page(run, summary, pictures=with_pictures))
    replace_file(folder / _SUMMARY, summary.model_dump_json(indent=2) + "\n")
    replace_file(folder / _MARKDOWN, render_markdown(summary))
    replace_file(folder / _JUNIT, render_junit(summary))
    return pages[pictures]


def withdraw_pass(folder: Path) -> None:
    """For the start of a command: should it not finish, an earlier pass must not be taken for its result."""
    if _holds_pass(folder):
        # Deleting works on a full disk too.
        for name in (_JUNIT, _MARKDOWN, _SUMMARY):
            (folder / name).unlink(missing_ok=True)
        replace_file(folder / _JUNIT, render_unfinished(_UNFINISHED))
        replace_file(folder / _MARKDOWN, f"## Brinell: no result\n\n{_UNFINISHED}\n")


def _holds_pass(folder: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads((folder / _SUMMARY).read_bytes())["gate"]["passed"] is True and (folder / STORE_NAME).exists()
    return False
