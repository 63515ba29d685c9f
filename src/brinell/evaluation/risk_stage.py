"""Searches for the costly errors."""

from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Task
from brinell.store.risk_records import RiskHeader


def risk_header(setup: Setup) -> RiskHeader:
    return RiskHeader()


def risk_tasks(setup: Setup, so_far: SoFar) -> list[Task]:
    return []
