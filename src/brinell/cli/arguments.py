"""The commands and their flags. The options of a run come from Config."""

import argparse
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from brinell.config import Config
from brinell.config.cases import ReplayOptions
from brinell.config.fields import Flag, Options, flag_of
from brinell.config.gate import REPORT_OPTIONS
from brinell.config.harden import HardenOptions
from brinell.errors import InputError

_MODEL = "net.onnx, timm:NAME, hf:NAME, torchvision:NAME, file.py:factory or a URL."
_DATA = "A folder of class folders, a CSV or TSV of file and label, or an .npz."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}: see {self.prog} --help.")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="brinell",
        description="Test how far attacks, bad photos and unknown inputs can push an image classifier.",
        epilog="Exit status: 0 done, 1 the gate failed, 2 bad input, 3 inconclusive.",
    )
    parser.add_argument("--version", action="version", version=f"brinell {metadata.version('brinell')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    demo = command("demo", "Run the whole job on a built-in example, offline.")
    demo.add_argument("--out", metavar="RUN", default="runs/demo", help="The run's folder (default: runs/demo).")
    demo.add_argument("--harden", action="store_true", help="Then harden the model from the findings, and compare.")
    check = command("check", "Check a set-up in seconds, and estimate how long a run would take.")
    check.add_argument("--out", metavar="RUN", help="The folder that the run would use. Nothing is written.")
    check.add_argument(
        "--write-config",
        metavar="FILE",
        nargs="?",
        const="brinell.toml",
        help="Write a commented settings file that asks for exposure, costs and limits (default: brinell.toml).",
    )
    _add_run_options(check)
    evaluate = command("evaluate", "Test a model and write the report. The same command again resumes the run.")
    evaluate.add_argument("--out", metavar="RUN", required=True, help="A new or empty folder for the run.")
    _add_run_options(evaluate)
    report = command("report", "Report and gate a stored run again, with any new costs or limits. No model is needed.")
    report.add_argument("run", metavar="RUN", help="A folder written by evaluate.")
    report.add_argument("--no-pictures", action="store_true", help="Write a page that shows none of your images.")
    _add_options(report, Config, REPORT_OPTIONS)
    compare = command("compare", "Compare two or more runs on the same images.")
    compare.add_argument("runs", metavar="RUN", nargs="+", help="Folders written by evaluate, the oldest first.")
    compare.add_argument("--out", metavar="DIR", help="A folder for comparison.html, .json and .md.")
    replay = command("replay", "Replay a case library against a model, and attack its images afresh.")
    replay.add_argument("cases", metavar="CASES", help="A folder written by evaluate --cases.")
    replay.add_argument("model", metavar="MODEL", help=_MODEL)
    _add_options(replay, ReplayOptions)
    harden = command("harden", "Train a more robust model. The same command again resumes the training.")
    harden.add_argument("model", metavar="MODEL", help="As for evaluate, but not a URL.")
    harden.add_argument("train", metavar="TRAIN", help=_DATA)
    harden.add_argument("--out", metavar="DIR", required=True, help="A new or empty folder for the new model.")
    _add_options(harden, HardenOptions)
    return parser


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("data", metavar="DATA", help=f"{_DATA} Use no training or validation images.")
    _add_options(parser, Config)


def _add_options(parser: argparse.ArgumentParser, kind: type[Options], only: Sequence[str] = ()) -> None:
    parser.add_argument("--config", metavar="FILE", help="A TOML file of these options. Flags override it.")
    for name in only or kind.model_fields:
        field = kind.model_fields[name]
        flag, typed = flag_of(name), Flag.of(field)
        text = (field.description or "").replace("%", "%%")
        if field.annotation is bool:
            parser.add_argument(flag, dest=name, action="store_true", default=None, help=text)
        else:
            action = "append" if typed.repeats else "store"
            parser.add_argument(flag, dest=name, action=action, metavar=typed.placeholder, help=text)
