"""images.csv: one row per test image."""

from scipy import special

from brinell.analysis.basics import attack_eps
from brinell.analysis.risk.errors import Grader
from brinell.store.records import ALONE
from brinell.store.run import Run
from brinell.store.writing import csv_bytes


def render_table(run: Run) -> bytes:
    clean, attacks = run.clean, run.attacks
    columns: dict[str, list[object]] = {
        "image": [*clean.names],
        "label": [*map(run.class_name, clean.labels)],
        "prediction": [*map(run.class_name, clean.predictions)],
        "confidence": [f"{probability:.6g}" for probability in special.expit(clean.log_odds)],
    }
    if attacks:
        columns["distance"] = attacks.distances.tolist()
        columns["distance_8bit"] = attacks.distances_8bit.tolist()
        columns["attacked_prediction"] = [*map(run.class_name, attacks.predictions)]
    for name, distances in run.measures.items():
        if name.startswith(ALONE):
            columns[f"distance_{name.removeprefix(ALONE)}"] = distances.tolist()
    if run.header.costs:
        columns |= _severities(run)
    return csv_bytes([columns, *zip(*columns.values(), strict=True)])


def _severities(run: Run) -> dict[str, list[object]]:
    grader, eps = Grader(run), attack_eps(run)
    columns = {"severity": grader.severities(run.clean.predictions).tolist()}
    if run.attacks and eps is not None:
        gravest = grader.gravest(eps)
        columns["attacked_severity"] = grader.severities(run.attacks.predictions).tolist()
        columns["worst_prediction"] = [*map(run.class_name, gravest)]
        columns["worst_severity"] = grader.severities(gravest).tolist()
    return columns | {f"distance_severity_{level}": found.tolist() for level, (found, _) in grader.aimed().items()}
