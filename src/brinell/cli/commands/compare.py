"""brinell compare"""

import brinell
from brinell.cli.comparison import show_comparison
from brinell.cli.status import DONE


def run(runs: list[str], out: str | None) -> int:
    show_comparison(brinell.compare(*runs, out=out))
    return DONE
