"""Run a command, and turn its end into an exit status."""

import sqlite3
import sys
from collections.abc import Sequence

from brinell.cli.arguments import make_parser
from brinell.errors import InputError, printable

BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = vars(make_parser().parse_args(arguments))
        from brinell.cli import commands  # noqa: PLC0415 - not needed for --help

        return 0 if getattr(commands, options.pop("command"))(**options) else INCONCLUSIVE
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except (OSError, sqlite3.OperationalError) as error:
        return _fail(f"{error}. Put that right, and the same command resumes.", INCONCLUSIVE)
    except KeyboardInterrupt:
        return _fail("Stopped. Finished work is stored, and the same command resumes.", INTERRUPTED)
    except Exception:
        # Python's own status for a crash is 1, which is kept for a failed gate.
        sys.excepthook(*sys.exc_info())
        return INCONCLUSIVE


def _fail(message: str, status: int) -> int:
    print(f"brinell: {printable(message)}", file=sys.stderr)
    return status
