"""The commands and their flags. The options of a run come from Config."""

import argparse
from importlib import metadata
from typing import NoReturn

from brinell.config import Config
from brinell.errors import InputError

_PLACEHOLDERS = {
    "ood": "DATA",
    "train": "DATA",
    "shifted": "DATA",
    "costs": "FILE",
    "weights": "FILE",
    "classes": "FILE",
    "floor": "SHARE",
    "severe_limit": "SHARE",
    "limit": "N",
    "seed": "N",
    "batch_size": "N",
    "target": "CLASS",
    "benign": "CLASSES",
    "malicious": "CLASSES",
    "preprocess": "FILE:FUNCTION",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}: see {self.prog} --help.")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="brinell",
        description="Test how far attacks, bad photos and unknown inputs can push an image classifier.",
        epilog="Exit status: 0 done, 2 bad input, 3 inconclusive.",
    )
    parser.add_argument("--version", action="version", version=f"brinell {metadata.version('brinell')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    demo = command("demo", "Run the whole job on a built-in example, offline.")
    demo.add_argument("--out", metavar="RUN", default="runs/demo", help="The run's folder (default: runs/demo).")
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
    report = command("report", "Write the report again from a stored run. No model is needed.")
    report.add_argument("run", metavar="RUN", help="A folder written by evaluate.")
    report.add_argument("--no-pictures", action="store_true", help="Write a page that shows none of your images.")
    return parser


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="net.onnx, timm:NAME, hf:NAME, torchvision:NAME or file.py:factory."
    )
    parser.add_argument(
        "data", metavar="DATA", help="A folder of class folders, a CSV or TSV of file and label, or an .npz."
    )
    parser.add_argument("--config", metavar="FILE", help="A TOML file of these options. Flags override it.")
    for name, field in Config.model_fields.items():
        flag, text = "--" + name.replace("_", "-"), (field.description or "").replace("%", "%%")
        if field.annotation is bool:
            parser.add_argument(flag, action="store_true", default=None, help=text)
        else:
            action = "append" if name in ("ood", "eps", "attacks", "corruptions") else "store"
            parser.add_argument(flag, action=action, metavar=_PLACEHOLDERS.get(name), help=text)
