import signal

import hypothesis
import pytest
import torch
from PIL import Image
from torch import nn

from brinell.cli.main import main
from brinell.core.batch import to_bytes
from tests.linear import Linear

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

FACTORY = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, {classes}))
"""


@pytest.fixture
def linear():
    return Linear()


@pytest.fixture
def convnet():
    """A small residual-free network with BatchNorm, its images, and its own predictions."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.3), nn.Conv2d(8, 8, 3), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 5))
    images = torch.randint(256, (60, 3, 8, 8)) / 255
    with torch.no_grad():
        for _ in range(30):
            model(images)
        model[-1].bias -= model.eval()(images).mean(0)
        return model, images, model(images).argmax(1)


@pytest.fixture
def save_folders(tmp_path):
    def save(model, names, folder="photos"):
        for index, (image, label) in enumerate(zip(*model.data, strict=True)):
            (tmp_path / folder / names[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(to_bytes(image)).save(tmp_path / folder / names[label] / f"{index:03}.png")
        return tmp_path / folder

    return save


@pytest.fixture
def save_factory(tmp_path):
    """Write a Linear as net.py and weights, and return the arguments that name them."""

    def save(model):
        (tmp_path / "net.py").write_text(FACTORY.format(classes=len(model.weight)))
        torch.save({"1.weight": model.weight, "1.bias": model.bias}, tmp_path / "net.pt")
        return [f"{tmp_path / 'net.py'}:build", "--weights", tmp_path / "net.pt"]

    return save


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
