"""Progress on standard error: bars on a terminal, and a line now and then in a CI log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from brinell.cli.terminal import duration
from brinell.errors import printable
from brinell.progress import OnProgress

_SECONDS_BETWEEN_LINES = 20


@dataclass
class _Stage:
    """Stages take turns shard by shard, so each is timed only while it is the one at work."""

    bar: TaskID
    done: float
    """At first, what a resumed run has stored."""
    timed: float = 0.0
    seconds: float = 0.0

    def advance(self, done: float, seconds: float) -> None:
        # An attack reopens images as it learns, and a bar should not run backwards.
        self.timed += max(done - self.done, 0)
        self.done = max(done, self.done)
        self.seconds += seconds

    def status(self, total: int) -> str:
        if self.done >= total:
            return f"done in {duration(self.seconds)}"
        return f"about {duration(self.seconds * (total - self.done) / self.timed)} left" if self.timed else ""


@contextmanager
def progress_bars() -> Iterator[OnProgress]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    stages: dict[str, _Stage] = {}
    last_call = last_line = time.monotonic()

    def on_progress(name: str, done: float, total: int) -> None:
        nonlocal last_call, last_line
        now = time.monotonic()
        if name not in stages:
            stages[name], last_call = _Stage(bars.add_task(printable(name), total=total, status=""), done), now
        stage = stages[name]
        stage.advance(done, now - last_call)
        last_call = now
        bars.update(stage.bar, completed=stage.done, status=stage.status(total))
        if not console.is_terminal and now - last_line > _SECONDS_BETWEEN_LINES:
            console.print(f"{printable(name)}: {stage.done / total:.0%}, {stage.status(total) or 'starting'}")
            last_line = now

    status = TextColumn("{task.fields[status]}")
    bars = Progress(*columns, status, console=console, refresh_per_second=4)
    if console.is_terminal:
        bars.start()
    try:
        yield on_progress
    finally:
        if console.is_terminal:
            bars.stop()
