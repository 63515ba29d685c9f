"""Prove images robust, of those that no attack has broken."""

from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Task
from brinell.store.certified_records import CertifiedHeader


def certified_header(setup: Setup) -> CertifiedHeader:
    return CertifiedHeader()


def certify_tasks(setup: Setup, so_far: SoFar) -> list[Task]:
    return []


def certify_seconds(setup: Setup, accuracy: float) -> float:
    """For the estimate of a run's time."""
    return 0
