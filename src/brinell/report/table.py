"""images.csv: one row per test image."""

import csv
import io
import re

from scipy import special

from brinell.analysis.risk.errors import Grader
from brinell.analysis.risk.views import attack_eps
from brinell.store.records import ALONE
from brinell.store.run import Run

# Where the list separator is a semicolon, a cell also starts after one.
_FORMULA_START = re.compile(r"(^|;)(?=[=+\-@\t\r])")


def render_table(run: Run) -> str:
    clean, attacks = run.clean, run.attacks
    columns: dict[str, list[object]] = {
        "image": [_as_text(name) for name in clean.names],
        "label": [_as_text(run.class_name(label)) for label in clean.labels],
        "prediction": [_as_text(run.class_name(answer)) for answer in clean.predictions],
        "confidence": [f"{probability:.6g}" for probability in special.expit(clean.log_odds)],
    }
    if attacks:
        columns["distance"] = attacks.distances.tolist()
        columns["distance_8bit"] = attacks.distances_8bit.tolist()
        columns["attacked_prediction"] = [_as_text(run.class_name(answer)) for answer in attacks.predictions]
    for name, distances in run.measures.items():
        if name.startswith(ALONE):
            columns[_as_text(f"distance_{name.removeprefix(ALONE)}")] = distances.tolist()
    if run.header.costs:
        columns |= _severities(run)
    file = io.StringIO()
    csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return file.getvalue()


def _severities(run: Run) -> dict[str, list[object]]:
    grader, eps = Grader(run), attack_eps(run)
    columns = {"severity": grader.severities(run.clean.predictions).tolist()}
    if run.attacks and eps is not None:
        gravest = grader.gravest(eps)
        columns["attacked_severity"] = grader.severities(run.attacks.predictions).tolist()
        columns["worst_prediction"] = [_as_text(run.class_name(answer)) for answer in gravest]
        columns["worst_severity"] = grader.severities(gravest).tolist()
    return columns | {f"distance_severity_{level}": found.tolist() for level, (found, _) in grader.aimed().items()}


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return _FORMULA_START.sub(r"\1'", cell)
