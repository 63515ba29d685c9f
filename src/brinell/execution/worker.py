"""What a worker does with its package and its orders, on this machine or on a cluster."""

import socket
import traceback
from functools import cached_property
from multiprocessing.connection import Connection
from typing import NamedTuple, NoReturn

import cloudpickle

from brinell.core.batch import Batch
from brinell.evaluation.perform import perform
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Task
from brinell.execution import pickling
from brinell.execution.package import Opened, unpack
from brinell.models.isolation import isolated, on_threads
from brinell.progress import OnShare

_PROGRESS_STEP = 0.02


class Order(NamedTuple):
    task: Task
    batch: Batch
    digests: dict[int, bytes]
    """Of the batch's images, by position."""
    so_far: SoFar


class Worker:
    def __init__(self, package: bytes) -> None:
        self._package = package

    @cached_property
    def _opened(self) -> Opened:
        opened, self._package = unpack(self._package), b""
        return opened

    def carry_out(self, order: bytes, on_progress: OnShare) -> bytes:
        """The piece or the error, pickled."""
        try:
            setup = self._opened.setup
            with on_threads(setup.config.threads), isolated(setup.network):
                task, batch, digests, so_far = pickling.loads(order, self._opened.origin, setup.prepared.model.device)
                return _pickled(perform(setup, task, batch, {task.dataset: digests}, so_far, on_progress))
        except BaseException as error:
            return _pickled(_portable(error))


def serve(connection: Connection) -> NoReturn:
    """The life of a local worker. Its first message says that it is ready."""
    worker, told = Worker(b""), 0.0

    def on_progress(share: float) -> None:
        nonlocal told
        if share - told >= _PROGRESS_STEP:
            connection.send(told := float(share))

    connection.send(None)
    while True:
        (package, order), told = connection.recv(), 0.0
        worker = Worker(package) if package else worker
        connection.send_bytes(worker.carry_out(order, on_progress))


def _pickled(thing: object) -> bytes:
    return bytes(cloudpickle.dumps(thing))


def _portable(error: BaseException) -> BaseException:
    """Pickle drops the traceback, and cannot rebuild every kind of error."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = cloudpickle.loads(_pickled(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"On a worker on {socket.gethostname()}:\n{trace}")
    return error
