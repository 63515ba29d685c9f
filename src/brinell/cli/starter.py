"""A settings file that asks the questions which only the business can answer."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from brinell.analysis.risk.limits import DEFAULT_FLOOR, DEFAULT_SEVERE_LIMIT
from brinell.analysis.risk.verdict import DEFAULT_EXPOSURE
from brinell.config import Config
from brinell.errors import InputError, printable, some
from brinell.store.risk_records import SEVERE, UNLISTED

_TEMPLATE = """\
# Settings for brinell evaluate. Answer the questions before the test, with whoever decides on a release,
# and take the # from each line that you fill in. Any option of brinell evaluate but --out can go here.

# Who can reach the model?
#   internal: only trusted staff and systems. Bad photos decide, and attacks are only noted.
#   partner:  known outsiders can send images. Attacks through queries decide too.
#   public:   anyone can send images or get the model. Every attack decides.
{exposure}

# What does each error cost? Name a CSV or xlsx table of severities from 1 (mild) to 5 (gravest):
#   true,predicted,severity
#   {example},5
#   *,*,2
# A * is any class. Without the last row, a confusion that is not listed has severity {unlisted}.
# The classes: {classes}
{costs}

# What is the worst case that you accept?
# The lowest accuracy, on clean photos, on mildly bad ones and under the attacks that decide:
{floor}
# The largest share of images with an error of severity {severe} or more. It needs the costs.
{severe_limit}

# What must stop a release? The answers above only word the verdict. These set the exit status.
# The run of the version in use, on the same images. Any significant worsening fails:
# baseline = "runs/released"
# min_clean_accuracy = 0.9
# min_robust_accuracy = {{"2/255" = 0.6}}
# max_attack_success = {{"2/255" = 0.3}}
# min_knee = {{gaussian_blur = 1.0}}
# max_severe_errors = 0.01
# max_ood_acceptance = 0.1
# max_regressed_cases = 0
"""


def check_free(file: Path) -> None:
    if os.path.lexists(file):
        raise InputError(f"{file} exists, and is never overwritten: give --write-config another name.")
    if not file.parent.is_dir():
        raise InputError(f"Cannot write {file}, as its folder does not exist: give --write-config another name.")


def write(file: Path, config: Config, classes: Sequence[str]) -> None:
    """What the user gave is filled in. The rest stays a comment, so that the report still says it was assumed."""
    costs = os.path.relpath(config.costs, file.parent) if isinstance(config.costs, str | Path) else None
    answers = {
        "exposure": (config.exposure, DEFAULT_EXPOSURE),
        "costs": (costs, "costs.csv"),
        "floor": (config.floor, DEFAULT_FLOOR),
        "severe_limit": (config.severe_limit, DEFAULT_SEVERE_LIMIT),
    }
    lines = {
        key: f"# {key} = {json.dumps(example)}" if given is None else f"{key} = {json.dumps(given, ensure_ascii=False)}"
        for key, (given, example) in answers.items()
    }
    names = [printable(f'"{name}"' if "," in name else name) for name in classes]
    text = _TEMPLATE.format(
        **lines, example=",".join(names[:2]), classes=some(names, 8), severe=SEVERE, unlisted=UNLISTED
    )
    with file.open("x", encoding="utf-8") as stream:
        stream.write(text)
