"""Workers on this machine. Each is reached through a socket pair, which has no address."""

import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from brinell.errors import InputError
from brinell.execution.crew import Key, Lost, News
from brinell.execution.launcher import WORKER_MODULE, Launch

_MOST_DEATHS = 3
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_HUB_LIBRARIES = {"timm": "timm", "torchvision": "torchvision", "hf": "transformers.modeling_utils"}


@dataclass
class _Worker:
    gpu: str | None
    deaths: int = 0
    """Of those that had its place, since one of them last finished a task."""
    ready: bool = False
    package: bytes | None = None
    task: Key | None = None


class Processes:
    def __init__(self, count: int, threads: int, model: Any, gpus: Sequence[str] = ()) -> None:
        """It returns at once, and the workers start meanwhile. `model` says which libraries they will need."""
        if os.name != "posix":
            raise InputError("--workers needs Linux, macOS or WSL: start Dask workers here, and use --cluster.")
        # With huge pages, passes over large activations take about 5% less time.
        huge_pages = {"GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")}
        self._environment = dict.fromkeys(_THREAD_VARIABLES, str(threads)) | huge_pages
        self._preload = [WORKER_MODULE, *_libraries(model)]
        self._launches: list[Launch] = []
        self._workers: dict[Connection, _Worker] = {}
        self._package = b""
        if gpus:
            for index in range(count):
                self._start(1, gpus[index % len(gpus)])
        else:
            self._start(count, None)

    def brief(self, package: bytes) -> None:
        self._package = package

    def has_room(self) -> bool:
        return any(self._idle())

    def give(self, key: Key, order: bytes) -> None:
        connection = next(self._idle())
        worker = self._workers[connection]
        news, worker.package, worker.task = worker.package is not self._package, self._package, key
        # A worker that has just died is noticed by news().
        with suppress(ConnectionError):
            connection.send((self._package if news else None, order))

    def news(self, seconds: float) -> Iterator[tuple[Key, News]]:
        heard = wait([*self._workers], seconds)
        for connection, worker in [each for each in self._workers.items() if each[0] in heard]:
            key = worker.task
            try:
                message = connection.recv_bytes()
            except (EOFError, OSError):
                self._replace(connection)
                yield from [(key, Lost())] if key else []
                continue
            if key is None:
                worker.ready = True
                continue
            if not isinstance(news := pickle.loads(message), float):  # noqa: S301 - from our own worker
                worker.task, worker.deaths = None, 0
            yield key, news

    def close(self) -> None:
        while self._launches:
            self._launches.pop().close()

    def _idle(self) -> Iterator[Connection]:
        return (connection for connection, worker in self._workers.items() if worker.ready and not worker.task)

    def _start(self, count: int, gpu: str | None, deaths: int = 0) -> None:
        # CUDA does not survive a fork, and importing a library may start it.
        preload, visible = ([], {"CUDA_VISIBLE_DEVICES": gpu}) if gpu else (self._preload, {})
        self._launches.append(launch := Launch(count, preload, self._environment | visible))
        self._workers |= {connection: _Worker(gpu, deaths) for connection in launch.connections}

    def _replace(self, connection: Connection) -> None:
        dead = self._workers.pop(connection)
        if dead.deaths + 1 == _MOST_DEATHS:
            raise ChildProcessError(
                f"A worker process died {_MOST_DEATHS} times in a row, "
                "as happens when the model crashes or there is too little memory for so many --workers"
            )
        self._start(1, dead.gpu, dead.deaths + 1)


def _libraries(model: Any) -> list[str]:
    name = str(model) if isinstance(model, str | os.PathLike) else ""
    if name.lower().endswith(".onnx"):
        return ["brinell.models.onnx_file"]
    return [library for prefix, library in _HUB_LIBRARIES.items() if name.startswith(f"{prefix}:")]
