"""Time every command and function on tiny, usual and tenfold inputs. The model costs almost nothing."""

import argparse
import inspect
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import brinell
from benchmarks.default_run import BRINELL
from benchmarks.targets import verdict

_USUAL = {32: 1000, 224: 200}
_TINY, _MOST_GROWTH = 10, 10.5
# It imports nothing from here, which would add the peers' imports to every command.
_FACTORY = """
import torch
from torch import nn

{source}
def build():
    return cheap_model({side})
"""


def cheap_model(side: int) -> nn.Module:
    torch.manual_seed(0)
    linear = nn.Linear(192, 10)
    linear.bias.data = -0.5 * linear.weight.data.sum(1)
    return nn.Sequential(nn.AvgPool2d(side // 8), nn.Flatten(), linear).eval()


def jobs(folder: Path, side: int, count: int) -> dict[str, Callable[[], object]]:
    """In an order in which each finds the files that it needs."""
    model = cheap_model(side)
    pixels = functional.interpolate(torch.rand(count, 3, 8, 8), side, mode="bilinear").mul_(255).byte()
    images = pixels / 255
    labels = model(images).argmax(1)
    np.savez(folder / "data.npz", images=pixels.permute(0, 2, 3, 1).numpy(), labels=labels.numpy())
    (folder / "net.py").write_text(_FACTORY.format(source=inspect.getsource(cheap_model), side=side), encoding="utf-8")
    net, data = f"{folder / 'net.py'}:build", folder / "data.npz"
    run, cases = folder / "run", folder / "cases"
    one_attack = ["--only=adversarial", "--eps=8/255", f"--out={folder / 'attacked'}"]
    commands = {
        "check": ["check", net, data],
        "evaluate": ["evaluate", net, data, "--out", run],
        "evaluate again": ["evaluate", net, data, "--out", run],
        "report": ["report", run],
        "compare": ["compare", run, run, "--out", folder / "comparison"],
        "evaluate --cases": ["evaluate", net, data, *one_attack, "--cases", cases],
        "replay": ["replay", cases, net],
        "harden": ["harden", net, data, "--epochs=1", "--out", folder / "hardened"],
    }
    return {name: partial(_command, *arguments) for name, arguments in commands.items()} | {
        "attack()": lambda: brinell.attack(model, images, labels, eps=2 / 255),
        "corrupt()": lambda: brinell.corrupt(images, "rain", severity=3),
        "certify()": lambda: brinell.certify(model, images, labels, eps=2 / 255),
    }


def _command(*arguments: object) -> None:
    done = subprocess.run([*BRINELL, *map(str, arguments)], capture_output=True, text=True)  # noqa: S603
    # A replay on the same model finds its cases again.
    if done.returncode > 1:
        raise SystemExit(done.stdout + done.stderr)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", choices=_USUAL, default=_USUAL)
    met = []
    for side in parser.parse_args().sides:
        counts, times = (_TINY, _USUAL[side], 10 * _USUAL[side]), {}
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                for name, job in jobs(Path(folder), side, count).items():
                    started = time.perf_counter()
                    job()
                    times.setdefault(name, []).append(time.perf_counter() - started)
                    print(f"{name}, {count:,} images of {side} px: {times[name][-1]:.2f} s", flush=True)
        for name, (_, usual, large) in times.items():
            met.append(
                verdict(
                    f"{name} at {side} px grows with the job", f"{large / usual:.1f}x", large <= _MOST_GROWTH * usual
                )
            )
        if counts[-1] == 10_000:
            for name in ("report", "compare"):
                met.append(verdict(f"{name} in 10 s", f"{times[name][-1]:.1f} s", times[name][-1] < 10))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
