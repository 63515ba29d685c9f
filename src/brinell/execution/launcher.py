"""Start local worker processes. This file is also their program, so the user's script is never run again.

One process imports the libraries and then forks the workers, which costs one import however many they are.
"""

import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn

WORKER_MODULE = "brinell.execution.worker"


class Launch:
    """Workers that end with this process, however it ends: they wait for their standard input to close."""

    def __init__(self, count: int, preload: Sequence[str], environment: Mapping[str, str]) -> None:
        self.connections, theirs = zip(*(Pipe() for _ in range(count)), strict=True)
        descriptors = [end.fileno() for end in theirs]
        python = [sys.executable, "-P", "-W", "ignore::DeprecationWarning"]
        self._process = subprocess.Popen(  # noqa: S603 - this interpreter and this file
            [*python, "-m", __name__, ",".join(map(str, descriptors)), *preload],
            stdin=subprocess.PIPE,
            pass_fds=descriptors,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **environment},
            # Ctrl-C is for the main process alone.
            start_new_session=True,
        )
        for end in theirs:
            end.close()

    def close(self) -> None:
        # A byte for each process, since a fork of this one, such as a DataLoader's, may keep the pipe from closing.
        self._process.communicate(bytes(len(self.connections) + 1))
        for connection in self.connections:
            connection.close()


def _end_with_parent(children: Sequence[int]) -> NoReturn:
    os.read(sys.stdin.fileno(), 1)
    for child in children:
        os.kill(child, signal.SIGKILL)
    for child in children:
        os.waitpid(child, 0)
    os._exit(0)


def _work(connection: Connection) -> None:
    threading.Thread(target=_end_with_parent, args=[()], daemon=True).start()
    # Either error means that the main process has gone.
    with suppress(EOFError, ConnectionError):
        import_module(WORKER_MODULE).serve(connection)


def _main(descriptors: str, *preload: str) -> None:
    children: list[int] = []
    watcher = threading.Thread(target=_end_with_parent, args=[children], daemon=True)
    watcher.start()
    # The imports go faster so, and the workers go on sharing their memory.
    gc.disable()
    for name in preload:
        # The main process explains a missing library.
        with suppress(ImportError):
            import_module(name)
    gc.freeze()
    gc.enable()
    connections = [Connection(int(descriptor)) for descriptor in descriptors.split(",")]
    while connections:
        with connections.pop() as own:
            if child := os.fork():
                children.append(child)
                continue
            for other in connections:
                other.close()
            return _work(own)
    return watcher.join()


if __name__ == "__main__":
    _main(*sys.argv[1:])
