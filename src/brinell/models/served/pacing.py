"""When a request may be sent."""

import asyncio
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

HEAD_START = 0.001
"""The seconds that a request has to itself. Those that start together take turns, and all leave as late as the last."""

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 10.0
# Not the global generator, whose state belongs to the caller.
_DICE = random.SystemRandom()


class Pacer:
    """Spaces requests evenly, holds all of them back when the service asks, and lets none go after a halt."""

    def __init__(self, rate: float) -> None:
        self._interval, self._not_before = max(1 / rate, HEAD_START), 0.0
        self._halt, self._queue = asyncio.Event(), asyncio.Lock()

    @property
    def halted(self) -> bool:
        return self._halt.is_set()

    def halt(self) -> None:
        self._halt.set()

    def hold(self, seconds: float) -> None:
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    async def turn(self) -> None:
        async with self._queue:
            while not self.halted and (wait := self._not_before - time.monotonic()) > 0:
                await self.sleep(wait)
            self.hold(self._interval)

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._halt.wait()


def back_off(failures: int) -> float:
    return min(_FIRST_WAIT * 2.0 ** (failures - 1), _LONGEST_WAIT) * _DICE.uniform(0.5, 1)


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a reply asks for. A date is measured by the server's own clock, where it gives one."""
    asked = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(asked))
    if until := _date(asked):
        return max(0.0, (until - (_date(headers.get("date", "")) or datetime.now(UTC))).total_seconds())
    return 0.0


def _date(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(text)
        return date if date.tzinfo else date.replace(tzinfo=UTC)
    return None
