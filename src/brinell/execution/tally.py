"""Progress through tasks that may be under way at once."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from brinell.evaluation.task import Task
from brinell.execution.crew import Key
from brinell.progress import OnProgress


class Tally:
    """Counts the images of each stage that has any."""

    def __init__(self, on_progress: OnProgress) -> None:
        self._on_progress, self._done, self._totals = on_progress, Counter[str](), Counter[str]()
        self._under_way: dict[str, dict[int, float]] = defaultdict(dict)

    def announce(self, tasks: Sequence[Task], stored: Container[Key]) -> None:
        for task in tasks:
            self._totals[task.stage] += len(task.positions)
            self._done[task.stage] += len(task.positions) * ((task.stage, task.shard) in stored)
        for stage in dict.fromkeys(task.stage for task in tasks if task.positions):
            self._tell(stage)

    def advance(self, task: Task, share: float) -> None:
        self._under_way[task.stage][task.shard] = share * len(task.positions)
        self._tell(task.stage)

    def finish(self, task: Task) -> None:
        self._under_way[task.stage].pop(task.shard, None)
        self._done[task.stage] += len(task.positions)
        self._tell(task.stage)

    def _tell(self, stage: str) -> None:
        self._on_progress(stage, self._done[stage] + sum(self._under_way[stage].values()), self._totals[stage])
