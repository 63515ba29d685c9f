"""Hub models are built with random weights here, so that nothing is downloaded."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image

import brinell
from brinell.config import Config
from brinell.evaluation.setup import set_up
from brinell.models.load import load_network


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "photos" / "0").mkdir(parents=True)
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (270, 410, 3), np.uint8))
    picture.save(tmp_path / "photos" / "0" / "a.png")
    return picture


def logits_and_classes(name, folder, **options):
    with set_up(name, folder / "photos", Config(device="cpu", **options)) as setup:
        assert setup.record.has_gradients
        return setup.prepared.model.logits(setup.test.batch([0]).images), setup.labelling.classes


@pytest.mark.parametrize(("classes", "first"), [(1000, "tench, Tinca tinca"), (3, "0")])
def test_timm_matches_its_own_pipeline(tmp_path, photo, classes, first):
    model = timm.create_model("test_resnet", num_classes=classes).eval()
    safetensors.torch.save_file(model.state_dict(), tmp_path / "w.safetensors")
    logits, names = logits_and_classes("timm:test_resnet", tmp_path, weights=tmp_path / "w.safetensors")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert torch.allclose(logits, model(transform(photo)[None]), atol=1e-5)
    assert (len(names), names[0]) == (classes, first)


def test_torchvision_matches_its_own_pipeline(tmp_path, photo):
    model = torchvision.models.resnet18().eval()
    torch.save({"state_dict": {f"module.{key}": value for key, value in model.state_dict().items()}}, tmp_path / "w.pt")
    logits, names = logits_and_classes("torchvision:resnet18", tmp_path, weights=tmp_path / "w.pt")
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    assert torch.allclose(logits, model(transform(photo)[None]), atol=1e-4)
    assert names[:2] == ("tench", "goldfish")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ConvNext", {"size": {"shortest_edge": 64}, "image_mean": [0.4, 0.5, 0.6]}),
        # This one normalises twice, and the next swaps the channels.
        ("EfficientNet", {"size": {"height": 32, "width": 32}, "include_top": True}),
        ("MobileViT", {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_hugging_face_matches_its_own_pipeline(tmp_path, photo, kind, settings):
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], embedding_size=8, id2label={0: "b", 1: "a"})
    model = transformers.ResNetForImageClassification(config).eval()
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    model.save_pretrained(folder := tmp_path / "net")
    with pytest.raises(brinell.InputError, match="add the processor"):
        load_network(f"hf:{folder}", Config())
    processor.save_pretrained(folder)
    with pytest.raises(brinell.InputError, match="give hf:"):
        load_network(folder, Config())
    logits, names = logits_and_classes(f"hf:{folder}", tmp_path)
    assert torch.allclose(logits, model(**processor(photo, return_tensors="pt")).logits, atol=1e-4)
    assert names == ("b", "a")
    fit = load_network(f"hf:{folder}", Config()).fit
    assert fit(Image.new("RGB", (50, 50), (200, 100, 20))).getpixel((0, 0)) == (200, 100, 20)


@pytest.mark.parametrize(
    ("name", "missing", "command"),
    [
        ("timm:test_resnet", "timm", "timm torchvision"),
        ("hf:a/b", "transformers", "transformers torchvision"),
        ("hf:a/b", "torchvision", "transformers torchvision"),
        ("torchvision:resnet18", "torchvision", "torchvision"),
    ],
)
def test_a_missing_package_names_the_install_command(monkeypatch, name, missing, command):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(brinell.InputError, match=rf"run pip install {command}\.$"):
        load_network(name, Config())


def test_a_backbone_without_a_head_is_refused(tmp_path, photo):
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], embedding_size=8)
    for part in (transformers.ResNetModel(config), transformers.ConvNextImageProcessor()):
        part.save_pretrained(tmp_path / "net")
    with pytest.raises(brinell.InputError, match="no trained classification head"):
        logits_and_classes(f"hf:{tmp_path / 'net'}", tmp_path)


def test_a_weights_file_runs_no_code(tmp_path, linear, save_factory):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    name, _, weights = save_factory(linear)
    torch.save({"1.weight": Payload()}, weights)
    with pytest.raises(brinell.InputError, match="not a plain state dict"):
        brinell.check(name, linear.data, weights=weights)
    assert not (tmp_path / "ran").exists()


class AttributeDict(dict):
    """Lightning has one."""


class Trap:
    def __reduce__(self):
        return exec, ("raise SystemExit",)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def test_a_pretrained_folder_runs_no_code(tmp_path):
    for part in (transformers.ResNetConfig(hidden_sizes=[8], depths=[1]), transformers.ConvNextImageProcessor()):
        part.save_pretrained(tmp_path)
    torch.save({"weight": Trap()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(brinell.InputError, match="hold code"):
        load_network(f"hf:{tmp_path}", Config())


CHECKPOINTS = {
    "Lightning": lambda state: {
        "state_dict": under("backbone.", state) | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": AttributeDict(rate=0.1, folder=Path("photos")),
    },
    "timm": lambda state: {
        "state_dict_ema": {key: -value for key, value in state.items()},
        "state_dict": state,
        "args": argparse.Namespace(rate=0.1),
    },
    "by hand": lambda state: {
        "best": under("module._orig_mod.", state),
        "loss": torch.tensor(0.1),
        "accuracy": np.float64(0.9),
        "confusion": np.eye(3),
    },
    "with code": lambda state: {"model": state, "more": Trap()},
}


@pytest.mark.parametrize("form", CHECKPOINTS)
def test_weights_are_found_in_a_training_checkpoint(linear, save_factory, form):
    name, _, weights = save_factory(linear)
    torch.save(CHECKPOINTS[form](torch.load(weights)), weights)
    network = load_network(name, Config(weights=weights, device="cpu"))
    assert torch.allclose(network.forward(linear.images), linear(linear.images), atol=1e-4)
    assert network.name == "net.py:build with net.pt"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state: {"1.weight": state["1.weight"]}, r"does not fit the model .*1\.bias"),
        (lambda state: under("backbone.", state) | under("head.", {"bias": torch.ones(3)}), r"does not fit .*head"),
        (lambda state: {"teacher": state, "student": state}, r"several state dicts \(teacher, student\)"),
        (lambda _: {"model": torch.nn.Linear(2, 2)}, "not a plain state dict"),
    ],
)
def test_weights_of_another_model_are_refused(linear, save_factory, change, words):
    name, _, weights = save_factory(linear)
    torch.save(change(torch.load(weights)), weights)
    with pytest.raises(brinell.InputError, match=words):
        load_network(name, Config(weights=weights))


@pytest.mark.parametrize("name", ["net.onnx", "net.pt", "http://127.0.0.1/predict"])
def test_weights_are_refused_for_a_model_that_has_its_own(name):
    with pytest.raises(brinell.InputError, match="leave out --weights"):
        load_network(name, Config(weights="w.pt"))


def test_a_factory_inside_a_package(tmp_path, linear):
    (tmp_path / "sorter").mkdir()
    (tmp_path / "sorter" / "__init__.py").touch()
    (tmp_path / "sorter" / "layers.py").write_text("from tests.linear import Linear")
    (tmp_path / "sorter" / "net.py").write_text("from .layers import Linear\nimport sorter.layers")
    assert brinell.check(f"{tmp_path}/sorter/net.py:Linear", linear.data).correct == 32
