"""Run a command, and turn its end into an exit status."""

import sqlite3
import sys
from collections.abc import Sequence
from importlib import import_module

from brinell.cli.arguments import make_parser
from brinell.cli.status import BAD_INPUT, INCONCLUSIVE, INTERRUPTED
from brinell.errors import InputError, printable


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = vars(make_parser().parse_args(arguments))
        status: int = import_module(f"brinell.cli.commands.{options.pop('command')}").run(**options)
        return status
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
