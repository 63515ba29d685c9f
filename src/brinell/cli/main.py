"""Run a command, and turn its end into an exit status."""

import io
import signal
import sqlite3
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

from brinell.cli.arguments import make_parser
from brinell.cli.status import BAD_INPUT, INCONCLUSIVE, INTERRUPTED
from brinell.config import unused_options
from brinell.config.fields import flag_of
from brinell.errors import InputError, printable


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log may be in an encoding that lacks the letters of a class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = vars(make_parser().parse_args(arguments))
        if unused := unused_options(options):
            _tell(f"Not used, as --only leaves out their test: {', '.join(map(flag_of, unused))}.")
        with _stopping_on_sigterm():
            status: int = import_module(f"brinell.cli.commands.{options.pop('command')}").run(**options)
        return status
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except (OSError, MemoryError, sqlite3.OperationalError) as error:
        return _fail(f"{str(error) or 'Memory ran out'}. Put that right, and the same command resumes.", INCONCLUSIVE)
    except KeyboardInterrupt as stop:
        status = 128 + signal.SIGTERM if isinstance(stop, _Terminated) else INTERRUPTED
        return _fail("Stopped. Finished work is stored, and the same command resumes.", status)
    except Exception:
        # Python's own status for a crash is 1, which is kept for a failed gate.
        sys.excepthook(*sys.exc_info())
        return INCONCLUSIVE


class _Terminated(KeyboardInterrupt):
    """How CI systems and job schedulers say Ctrl-C."""


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def _fail(message: str, status: int) -> int:
    _tell(message)
    return status


def _tell(message: str) -> None:
    # Standard error may be a file on the disk that is full.
    with suppress(OSError):
        print(f"brinell: {printable(message)}", file=sys.stderr)
