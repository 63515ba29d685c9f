"""Write a run's readable files."""

from pathlib import Path

from brinell.analysis.summary import Summary
from brinell.report.page import render_page
from brinell.report.table import render_table
from brinell.store.run import Run

REPORT_NAME = "report.html"
SHAREABLE_REPORT_NAME = "report-no-pictures.html"


def write_files(folder: Path, run: Run, summary: Summary, *, pictures: bool = True) -> Path:
    """Return the page that was written."""
    page = folder / (REPORT_NAME if pictures else SHAREABLE_REPORT_NAME)
    replace_file(folder / "summary.json", summary.model_dump_json(indent=2) + "\n")
    # Excel needs the byte-order mark to read UTF-8.
    replace_file(folder / "images.csv", render_table(run), "utf-8-sig")
    replace_file(page, render_page(run, summary, pictures=pictures))
    return page


def replace_file(file: Path, text: str, encoding: str = "utf-8") -> None:
    """An interrupted write leaves the old file, not half of the new one."""
    draft = file.with_name(f".{file.name}.part")
    draft.write_text(text, encoding=encoding, newline="")
    draft.replace(file)
