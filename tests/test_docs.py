"""The commands and the Python in the docs run as they are written, and the links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import brinell
from brinell.cli.arguments import make_parser
from brinell.core.batch import to_bytes

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
CLASSES = ["ant", "bee", "cat", "dog"]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

# What a page takes for granted.
EARLIER = {"harden.md": "brinell evaluate net.onnx test/ --out runs/v1"}
# A settings file for each long command, which keeps it short. The example's own flags override it.
SMALL = {
    "evaluate": 'eps = ["2/255", "8/255"]\ncorruptions = "jpeg"\nqueries = 20\n',
    "harden": 'epochs = 2\neffort = "quick"\n',
}
# These need a server or a network of their own, and run in the tests of their subject.
ELSEWHERE = ("https://", "--cluster", "body(images)")
# The costs make a confusion severe that the stored run has not searched for.
INCONCLUSIVE = ("--costs costs.csv --max-severe-errors",)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A folder with the files that the docs name, and the variables that they use."""
    folder, generator = tmp_path_factory.mktemp("example"), torch.Generator().manual_seed(0)
    looks = torch.rand(len(CLASSES), 3, 8, 8, generator=generator)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, len(CLASSES))).eval()
    weight = (looks - looks.mean(0)).flatten(1)
    model[1].load_state_dict({"weight": weight, "bias": -weight @ looks.mean(0).flatten()})

    def photos(name, count):
        labels = torch.arange(count) % len(CLASSES)
        images = (looks[labels].lerp(torch.rand(count, 3, 8, 8, generator=generator), 0.75) * 255).round() / 255
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder / name / CLASSES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(to_bytes(image)).save(folder / name / CLASSES[label] / f"{index}.png")
        return images, labels

    images, labels = photos("photos", 8)
    photos("test", 8)
    train = photos("train", 40)
    for name in ("other-papers", "selfies"):
        photos(name, 4)
    np.savez(folder / "test.npz", images=np.stack([*map(to_bytes, images)]), labels=labels)
    torch.onnx.export(model, (images,), folder / "net.onnx", dynamo=False, dynamic_axes={"x": [0]}, input_names=["x"])
    for name in ("own", "v1", "v2"):
        shutil.copy(folder / "net.onnx", folder / f"{name}.onnx")
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    (folder / "costs.csv").write_text("true,predicted,severity\ncat,dog,5\n")
    for command, settings in SMALL.items():
        (folder / f"{command}.toml").write_text(settings)
    names = {"model": model, "images": images, "labels": labels, "train": train}
    return folder, names | {"torch": torch, "brinell": brinell}


def steps(page):
    """Each command as a list of words, and each block of Python as text."""
    for language, text in [("sh", EARLIER.get(page, "")), *BLOCK.findall(PAGES[page].read_text())]:
        if language == "python":
            yield text
        elif language in ("", "sh"):
            lines = [line for line in text.splitlines() if line.startswith("brinell ")]
            yield from (shlex.split(line, comments=True)[1:] for line in lines)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))])
def test_the_examples_run(example, page, cli, tmp_path, monkeypatch):
    folder, names = example
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))
    names = dict(names)
    for step in steps(page):
        text = step if isinstance(step, str) else " ".join(step)
        if any(mark in text for mark in ELSEWHERE):
            assert compile(step, page, "exec") if isinstance(step, str) else make_parser().parse_args(step)
        elif isinstance(step, str):
            exec(step, names)
        else:
            settings = ["--config", f"{step[0]}.toml"] if step[0] in SMALL else []
            status, _, errors = cli(*step, *settings)
            assert status in ((1, 3) if any(mark in text for mark in INCONCLUSIVE) else (0,)), (text, errors)


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        target, _, anchor = link.partition("#")
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in headings], anchor


@pytest.mark.parametrize(("index", "folder"), [("README.md", "docs"), ("reference.md", "docs/reference")])
def test_every_page_is_listed(index, folder):
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[index].read_text(), re.MULTILINE)
    assert set((ROOT / folder).glob("*.md")) <= {PAGES[index].parent / link for link in listed}
