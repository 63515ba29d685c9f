"""python -m benchmarks TARGET ...; the exit status is 1 if a target is missed."""

import argparse
import sys
from pathlib import Path

import torch

from benchmarks import targets
from benchmarks.contestants import Recorded
from benchmarks.subjects import Subject, hub_subject, onnx_subject
from brinell.eps import SCALES, parse_eps, parse_grid


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="target", required=True)

    def command(name: str, purpose: str, model: str, data: str, eps: str, images: int) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
        sub.add_argument("model", help=model)
        sub.add_argument("data", type=Path, help=data)
        sub.add_argument("--eps", default=eps, help="the radius")
        sub.add_argument("--images", type=int, default=images, help="how many images")
        sub.add_argument("--seeds", type=int, default=5, help="how many runs of Brinell")
        sub.add_argument("--threads", type=int, default=1, help="for both sides")
        sub.add_argument("--norm", default="linf", choices=SCALES)
        sub.add_argument("--device", default="cpu")
        sub.add_argument("--peer", type=Path, action="append", default=[], help="JSON files of the peer's results")
        return sub

    folders = "a folder of DATASET_NAME.onnx", "a folder of DATASET_test.npz"
    files = "an ONNX file", "an .npz"
    strength = command("strength", "survivors and passes beside AutoAttack", *folders, "8/255", 200)
    strength.add_argument(
        "--group", choices=targets.SAVINGS, help="take models, eps and sizes from this group of the --peer files"
    )
    published = command("published", "accuracy under attack beside a published figure", *files, "0.3", 10_000)
    published.add_argument("figure", type=float, help="in percent")
    command("speed", "time beside AutoAttack, in one process", *files, "8/255", 200)
    grid = ",".join(f"{level}/255" for level in (1, 2, 3, 4, 6, 8, 12, 16))
    curve = command("curve", "a whole curve beside APGD at each eps", *files, grid, 1000)
    curve.add_argument("--budget-eps", default="2/255", help="where AutoAttack's passes set the budget")
    classes = command("classes", "a 1,000-class model beside APGD", "such as timm:NAME", "photos", "0.2/255", 24)
    classes.add_argument("--first", type=int, default=0, help="the first image")
    memory = commands.add_parser("memory", help="peak memory of brinell evaluate as the data grows")
    memory.add_argument("limits", help="image counts, such as 1000,10000")
    memory.add_argument("arguments", nargs=argparse.REMAINDER, help="MODEL DATA and options")
    return parser


def strength_cases(options: argparse.Namespace, recorded: Recorded) -> list[tuple[Subject, float]]:
    if options.group:
        chosen = (row for row in recorded.rows() if row.get("group") == options.group)
        rows = [(row["model"], row["norm"], row["eps"], row["n"]) for row in chosen]
    else:
        names = sorted(file.stem for file in Path(options.model).glob("*.onnx"))
        rows = [(name, options.norm, parse_eps(options.eps, options.norm), options.images) for name in names]
    return [
        (onnx_subject(Path(options.model, f"{name}.onnx"), data, count, norm, options.device), eps)
        for name, norm, eps, count in rows
        for data in [options.data / f"{name.split('_')[0]}_test.npz"]
    ]


def measure(options: argparse.Namespace) -> bool:
    if options.target == "memory":
        return targets.memory(options.arguments, [int(limit) for limit in options.limits.split(",")])
    torch.set_num_threads(options.threads)
    recorded, seeds = Recorded(options.peer), options.seeds
    if options.target == "strength":
        return targets.strength(strength_cases(options, recorded), options.group or options.norm, recorded, seeds)
    if options.target == "classes":
        subject = hub_subject(options.model, options.data, options.first, options.images)
        return targets.many_classes(subject, parse_eps(options.eps), options.first, recorded, seeds)
    subject = onnx_subject(Path(options.model), options.data, options.images, options.norm, options.device)
    grid = parse_grid(options.eps, options.norm)
    if options.target == "published":
        return targets.published(subject, grid[0], options.figure, seeds)
    if options.target == "speed":
        return targets.speed(subject, grid[0], seeds)
    return targets.curve(subject, grid, parse_eps(options.budget_eps, options.norm), recorded, seeds)


sys.exit(0 if measure(make_parser().parse_args()) else 1)
