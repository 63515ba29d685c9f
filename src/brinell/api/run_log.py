"""run.log"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

log = logging.getLogger("brinell")
log.addHandler(logging.NullHandler())


class _LogFile(logging.FileHandler):
    """On a full disk it says nothing: the store reports that."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """The file gets every line, and the caller's own handlers no more than before."""
    usual = log.getEffectiveLevel()

    def as_before(record: logging.LogRecord) -> bool:
        return record.levelno >= usual or record.name.partition(".")[0] != log.name

    with ExitStack() as stack:
        for other in logging.getLogger().handlers:
            other.addFilter(as_before)
            stack.callback(other.removeFilter, as_before)
        file = stack.enter_context(closing(_LogFile(folder / "run.log", encoding="utf-8", errors="backslashreplace")))
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(file)
        stack.callback(log.removeHandler, file)
        stack.callback(log.setLevel, log.level)
        log.setLevel(min(usual, logging.INFO))
        try:
            yield
        except BaseException:
            log.info("Stopped", exc_info=True)
            raise
