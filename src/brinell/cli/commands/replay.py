"""brinell replay"""

from typing import Any

import brinell
from brinell.cli.bars import progress_bars
from brinell.cli.notices import showing_notices
from brinell.cli.status import DONE, GATE_FAILED, INCONCLUSIVE
from brinell.errors import printable
from brinell.report.cases.replay_files import RESULT_NAME
from brinell.report.cases.wording import replay_sentences

_STATUSES = {"done": DONE, "regressed": GATE_FAILED, "inconclusive": INCONCLUSIVE}


def run(cases: str, model: str, config: str | None, **options: Any) -> int:
    with progress_bars() as on_progress, showing_notices():
        replay = brinell.replay(cases, model, config=config, on_progress=on_progress, **options)
    where = [f"Every case: {replay.folder / RESULT_NAME}"] if replay.folder else []
    print(*map(printable, [*replay_sentences(replay.summary), *where]), sep="\n")
    return _STATUSES[replay.summary.status]
