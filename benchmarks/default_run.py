"""Time a default run through the command line, beside its estimate, and see how much of it is the model's."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.targets import verdict

BRINELL = [sys.executable, "-m", "brinell"]
_SECONDS = {"s": 1, "min": 60, "h": 3600}
# Every forward and backward pass goes through this method of Model.
_IN_THE_MODEL = "_in_batches"


def estimated_seconds(arguments: list[str]) -> float:
    printed = subprocess.run([*BRINELL, "check", *arguments], capture_output=True, text=True, check=True).stdout  # noqa: S603
    ((number, unit),) = re.findall(r"A run will take\s+about ([\d.]+) (\w+)", printed)
    return float(number) * _SECONDS[unit]


def share_outside_the_model(profile: Path) -> float:
    """Of the samples of all processes that were running."""
    stacks = [line.rpartition(" ") for line in profile.read_text(encoding="utf-8").splitlines()]
    outside = sum(int(count) for stack, _, count in stacks if _IN_THE_MODEL not in stack)
    return outside / sum(int(count) for _, _, count in stacks)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the run and its profile")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="MODEL DATA and options")
    options = parser.parse_args()
    estimate = estimated_seconds(options.arguments)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        profile, spy = folder / "profile.txt", shutil.which("py-spy", path=Path(sys.executable).parent) or "py-spy"
        sampling = [spy, "record", "--subprocesses", "--nonblocking", "--rate=2", "--format=raw", f"--output={profile}"]
        started = time.perf_counter()
        subprocess.run([*sampling, "--", *BRINELL, "evaluate", *options.arguments, f"--out={folder / 'run'}"])  # noqa: S603
        seconds = time.perf_counter() - started
        if not (folder / "run" / "summary.json").exists():
            raise SystemExit("The run failed.")
        outside = share_outside_the_model(profile)
    error = estimate / seconds - 1
    return all(
        [
            verdict("under 10 minutes", f"{seconds:.0f} s", seconds < 600),
            verdict("an estimate within 30%", f"{estimate:.0f} s, {error:+.0%}", abs(error) <= 0.3),
            verdict("under 20% outside the model", f"{outside:.0%}", outside < 0.2),
        ]
    )


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
