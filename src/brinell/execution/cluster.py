"""Workers of a Dask cluster that the user started. The scheduler imports this file too, so it imports no torch."""

import pickle
import queue
import threading
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module, util
from typing import Any

from brinell.errors import InputError, first_line
from brinell.execution.crew import Key, Lost, News
from brinell.execution.launcher import WORKER_MODULE

_MOST_SECONDS_TO_ANSWER, _SECONDS_BETWEEN_COUNTS = 20, 1

# On a worker. Its threads share one model and the global random generators, so they take turns.
_one_at_a_time = threading.Lock()
_workers: dict[bytes, Any] = {}


class Cluster:
    """Dask moves the task of a worker that dies to another. It is first contacted when there is work to give."""

    def __init__(self, address: str, wait: float) -> None:
        if util.find_spec("distributed") is None:
            raise InputError('--cluster needs Dask: run pip install ".[cluster]" in Brinell\'s folder.')
        self._address, self._wait, self._patience = address, wait, min(wait, _MOST_SECONDS_TO_ANSWER)
        self._client: Any = None
        self._package: Any = None
        self._running: dict[Any, tuple[Key, str]] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._addresses: list[str] = []
        self._counted = self._staffed = -float("inf")

    def brief(self, package: bytes) -> None:
        with self._talking():
            if self._client is None:
                distributed = import_module("distributed")
                self._client = distributed.Client(self._address, timeout=self._patience, set_as_default=False)
            self._release()
            # Unlike scattered data, the result of a task outlives the workers that hold it.
            self._package = self._client.submit(bytes, package, key=f"brinell-package-{uuid.uuid4().hex}")
        self._staffed = time.monotonic()

    def has_room(self) -> bool:
        return any(self._idle())

    def give(self, key: Key, order: bytes) -> None:
        address = next(self._idle())
        with self._talking():
            future = self._client.submit(
                *(_carry_out, self._package.key.encode(), self._package, order),
                key=f"brinell-{uuid.uuid4().hex}",
                workers=[address],
                allow_other_workers=True,
            )
        self._running[future] = key, address
        future.add_done_callback(self._ended.put)

    def news(self, seconds: float) -> Iterator[tuple[Key, News]]:
        self._count_workers()
        with suppress(queue.Empty):
            future = self._ended.get(timeout=seconds)
            key, _ = self._running.pop(future)
            with self._talking():
                try:
                    answer = future.result(timeout=self._patience)
                except TimeoutError:
                    # Its worker died between finishing it and handing it over.
                    answer = None
            yield key, Lost() if answer is None else pickle.loads(answer)  # noqa: S301 - from the user's own cluster

    def close(self) -> None:
        if self._client is not None:
            with suppress(ConnectionError), self._talking():
                if not self._running:
                    self._release()
            with suppress(ConnectionError), self._talking():
                self._client.close(timeout=self._patience)

    def _release(self) -> None:
        """Free the memory that the last model takes on the workers."""
        if self._package is not None:
            self._client.run(_forget, self._package.key.encode(), on_error="ignore", callback_timeout=self._patience)

    def _idle(self) -> Iterator[str]:
        taken = {address for _, address in self._running.values()}
        room = len(self._running) < len(self._addresses)
        return (address for address in self._addresses if room and address not in taken)

    def _count_workers(self) -> None:
        if (now := time.monotonic()) - self._counted < _SECONDS_BETWEEN_COUNTS:
            return
        with self._talking():
            self._addresses, self._counted = [*self._client.nthreads(callback_timeout=self._patience)], now
        if self._addresses:
            self._staffed = now
        elif now - self._staffed > self._wait:
            raise ConnectionError(
                f"The Dask scheduler at {self._address} has had no worker for {self._wait:g} s (see --cluster-wait)"
            )

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Dask has many kinds of error. Those of the model and the tasks come as results, and not this way."""
        try:
            with warnings.catch_warnings():
                # The images travel inside the tasks on purpose.
                warnings.filterwarnings("ignore", "Sending large graph")
                yield
        except Exception as error:
            raise ConnectionError(
                f"The Dask cluster at {self._address} failed ({type(error).__name__}: {first_line(error)}); "
                "its scheduler and workers must be running, with this Brinell installed"
            ) from error


def _carry_out(name: bytes, package: bytes, order: bytes) -> bytes:
    with _one_at_a_time:
        if name not in _workers:
            _workers.clear()
            _workers[name] = import_module(WORKER_MODULE).Worker(package)
        answer: bytes = _workers[name].carry_out(order, lambda _share: None)
        return answer


def _forget(name: bytes) -> None:
    _workers.pop(name, None)
