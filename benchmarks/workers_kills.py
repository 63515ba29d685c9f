"""Kill runs at random moments, resume each, and compare it with a run that was never stopped.

python -m benchmarks.workers_kills SHARED [--kills 20] [-- more options of evaluate]

The runs are forked after the imports, so every kill falls between the set-up and the end of the report.
"""

import argparse
import io
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path

import brinell
from benchmarks.stored_results import differences
from brinell.cli.main import main as command_line


def start(arguments: Sequence[object], first: Callable[[], object] = lambda: None) -> BaseProcess:
    """Run a command in a fork of this process."""

    def run() -> None:
        first()
        with redirect_stdout(io.StringIO()):
            sys.exit(command_line([*map(str, arguments)]))

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    return process


def finish(arguments: Sequence[object], first: Callable[[], object] = lambda: None) -> int | None:
    (process := start(arguments, first)).join()
    return process.exitcode


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    options, more = parser.parse_known_args()
    model, data = options.shared / "models/cifar10_cnn_a_adv_linf2.onnx", options.shared / "data/cifar10_test.npz"
    command = ["evaluate", model, data, "--limit", 520, "--eps", "2/255", "--corruptions", "fog", "--workers", 1, *more]
    for name in ("brinell.api.running", "brinell.models.onnx_file", "brinell.cli.commands.evaluate"):
        import_module(name)
    dice, kills, same = random.Random(0), 0, 0  # noqa: S311 - moments, not secrets
    with tempfile.TemporaryDirectory() as folder:
        whole, started = Path(folder, "whole"), time.monotonic()
        assert finish([*command, "--out", whole]) == 0
        seconds = time.monotonic() - started
        while kills < options.kills:
            out, started = Path(tempfile.mkdtemp(dir=folder)), time.monotonic()
            (process := start([*command, "--out", out])).join(moment := dice.uniform(0, seconds))
            process.kill()
            process.join()
            if process.exitcode == -signal.SIGKILL:
                changed = differences(whole, out) if finish([*command, "--out", out]) == 0 else ["exit status"]
                kills, same = kills + 1, same + (not changed)
                reused = brinell.open_run(out).summary.reused
                print(f"killed at {moment / seconds:4.0%}, {reused:2} pieces reused, differs in: {changed}", flush=True)
            else:
                # It finished first, so the machine is less busy than it was.
                seconds = time.monotonic() - started
    print(f"{same} of {kills} killed runs ended with the results of the unbroken one (target: all)")
    return same == kills


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
