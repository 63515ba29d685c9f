"""Hub models are built with random weights here, so that nothing is downloaded."""

import os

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


def test_hugging_face_matches_its_own_pipeline(tmp_path, photo):
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], embedding_size=8, id2label={0: "b", 1: "a"})
    model = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, image_mean=[0.4, 0.5, 0.6])
    for part in (model, processor):
        part.save_pretrained(tmp_path / "net")
    logits, names = logits_and_classes(f"hf:{tmp_path / 'net'}", tmp_path)
    assert torch.allclose(logits, model(**processor(photo, return_tensors="pt")).logits, atol=1e-4)
    assert names == ("b", "a")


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


def test_weights_of_another_model_are_refused(linear, save_factory):
    name, _, weights = save_factory(linear)
    torch.save({"1.weight": linear.weight}, weights)
    with pytest.raises(brinell.InputError, match=r"does not fit the model .*1\.bias"):
        brinell.check(name, linear.data, weights=weights)


def test_a_factory_inside_a_package(tmp_path, linear):
    (tmp_path / "sorter").mkdir()
    (tmp_path / "sorter" / "__init__.py").touch()
    (tmp_path / "sorter" / "layers.py").write_text("from tests.linear import Linear")
    (tmp_path / "sorter" / "net.py").write_text("from .layers import Linear\nimport sorter.layers")
    assert brinell.check(f"{tmp_path}/sorter/net.py:Linear", linear.data).correct == 32
