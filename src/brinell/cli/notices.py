"""Show on standard error what the library announces, such as the queries that a run will send."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from brinell.errors import printable


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # While progress bars are drawn, sys.stderr is their stand-in, which prints above them.
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


@contextmanager
def showing_notices() -> Iterator[None]:
    log, handler = logging.getLogger("brinell.evaluation.served_stage"), _Notices()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
