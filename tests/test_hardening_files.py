"""What goes into a hardening and what comes out: models, images, findings and refusals."""

import io
import json
from types import SimpleNamespace

import filelock
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime import quantization
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import brinell
from brinell.api import before_after
from brinell.config.harden import HardenOptions
from brinell.core.batch import to_bytes
from brinell.demo.documents import CLASSES, photograph
from brinell.models.load import load_network
from brinell.models.onnx_file import load_onnx
from brinell.models.onnx_front import Crop, with_front
from brinell.store.library import MANIFEST_NAME
from brinell.training import export, job
from brinell.training.group_norm import with_group_norm
from brinell.training.images import Shelf, _split
from tests.linear import Linear
from tests.test_hardening import QUICK, exact_accuracy, trusting, two_cues, with_batch_norm

pytestmark = pytest.mark.filterwarnings("ignore")

FACTORY = "from tests.test_hardening import with_batch_norm as build\n"
NO_HARM = {"only": "natural", "corruptions": "jpeg:to=1"}


@pytest.fixture
def without_export(monkeypatch):
    monkeypatch.setattr(job, "_write_models", lambda *_: None)


def save_npz(file, images, labels):
    np.savez(file, images=(images * 255).round().byte().permute(0, 2, 3, 1).numpy(), labels=labels.numpy())
    return file


def save_onnx(model, example, file, fixed=False):
    axes = None if fixed else {"x": {0: "batch"}}
    torch.onnx.export(model.eval(), (example,), file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return file


def run_onnx(file, images):
    session = onnxruntime.InferenceSession(file)
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: images.numpy()})[0])


@pytest.mark.parametrize("group_norm", [False, True])
def test_the_weights_and_the_onnx_file_are_the_same_model(group_norm, cli, tmp_path):
    (tmp_path / "net.py").write_text(FACTORY)
    images, labels = two_cues(100)
    command = ["harden", f"{tmp_path}/net.py:build", save_npz(tmp_path / "train.npz", images, labels)]
    command += ["--out", tmp_path / "new", "--epochs", 1, "--mean", 0.4, "--std", 0.2, "--classes", "no,it's"]
    status, out, errors = cli(*command, *["--group-norm"] * group_norm)
    assert status == 0, errors
    assert ("with_group_norm" if group_norm else "--weights") in out
    model = with_group_norm(with_batch_norm()) if group_norm else with_batch_norm()
    model.load_state_dict(load_file(tmp_path / "new/weights.safetensors"))
    file = tmp_path / "new/model.onnx"
    torch.testing.assert_close(run_onnx(file, images), model.eval()((images - 0.4) / 0.2), atol=1e-4, rtol=1e-4)
    found = brinell.check(file, (images, labels), allow_chance=True, only="adversarial")
    assert (found.classes, found.model.has_gradients) == (("no", "it's"), True)
    with pytest.raises(brinell.InputError, match="normalises its images itself"):
        with_front(load_onnx(file, torch.device("cpu")), file, HardenOptions(mean=0.4))
    assert b"test_hardening" not in file.read_bytes()
    assert {item.name for item in file.parent.glob("[!.]*")} == {"hardening.json", "model.onnx", "weights.safetensors"}


def test_an_onnx_model_is_trained_like_its_module_and_keeps_its_interface(tmp_path, monkeypatch):
    class Served(nn.Sequential):
        def forward(self, images):
            return super().forward(images.permute(0, 3, 1, 2).reshape(1, 3, 8, 8)).softmax(1)

    linear, torch_model = Linear(count=60), nn.Sequential(nn.Flatten(), nn.Linear(192, 3))
    torch_model[1].load_state_dict({"weight": linear.weight, "bias": torch.tensor([0.1, 0.2, 0.3])})
    nhwc = linear.images.permute(0, 2, 3, 1).contiguous()
    file = save_onnx(Served(*torch_model), nhwc[:1], tmp_path / "net.onnx", fixed=True)
    original, options = file.read_bytes(), QUICK | {"mean": "0.5,0.5,0.5", "eps": 0.01, "learning_rate": 0.05}
    new = brinell.harden(file, linear.data, out=tmp_path / "onnx", **options).onnx
    monkeypatch.setattr(job, "_write_models", lambda *_: None)
    twin = brinell.harden(torch_model, linear.data, out=tmp_path / "torch", **options).model
    expected = twin(linear.images[:1] - 0.5).log_softmax(1)
    assert not torch.allclose(expected, torch_model(linear.images[:1] - 0.5).log_softmax(1), atol=0.02)
    torch.testing.assert_close(run_onnx(new, nhwc[:1]).log(), expected, atol=2e-3, rtol=0)
    assert onnx.load(new).graph.input == onnx.load(file).graph.input
    assert file.read_bytes() == original


def test_an_onnx_file_that_disagrees_is_not_written_and_the_weights_are_kept(tmp_path, monkeypatch):
    other = save_onnx(with_batch_norm(), two_cues(2)[0], tmp_path / "other.onnx")
    monkeypatch.setattr(export, "exported_graph", lambda *_: onnx.load(other))
    hardened = brinell.harden(trusting(), two_cues(64), out=tmp_path / "new", **QUICK)
    assert hardened.onnx is None
    assert not (tmp_path / "new/model.onnx").exists()
    assert "other answers" in hardened.cautions[-1]
    assert torch.equal(load_file(hardened.weights)["1.weight"], hardened.model[1].weight)


@pytest.mark.parametrize("kind", ["pickle", "script", "export"])
def test_a_whole_model_file_comes_back_in_its_format(kind, tmp_path, monkeypatch):
    model, (images, labels) = with_batch_norm().eval(), two_cues(64)
    file = tmp_path / ("old.pt2" if kind == "export" else "old.pt")
    if kind == "export":
        torch.export.save(torch.export.export(model, (images,), dynamic_shapes=({0: torch.export.Dim.AUTO},)), file)
    else:
        torch.jit.script(model).save(file) if kind == "script" else torch.save(model, file)
    monkeypatch.setattr(export, "exported_graph", None)
    hardened = brinell.harden(file, (images, labels), out=tmp_path / "new", trust=True, **QUICK)
    loaded = load_network(hardened.loading.model, HardenOptions(**hardened.loading.options)).forward
    torch.testing.assert_close(loaded(images), hardened.model(images))
    assert not torch.allclose(loaded(images), model(images), atol=1e-3)


@pytest.fixture
def hub_model(tmp_path):
    """It resizes to 10 pixels, and crops to 8."""
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic", num_labels=3)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "old")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 8}, crop_pct=0.8).save_pretrained(tmp_path / "old")
    return f"hf:{tmp_path}/old"


def test_a_hub_model_with_group_norm_keeps_its_crop_and_names_its_front(hub_model, tmp_path, monkeypatch):
    pixels, labels = photograph([*CLASSES.values()], 24, seed=0)
    given = []
    monkeypatch.setattr(before_after, "evaluate", lambda _model, data, **_: given.append(data[0][0]))
    monkeypatch.setattr(before_after, "compare", lambda *_, **__: None)
    options = {"group_norm": True, "preprocess": torch.sqrt, "epochs": 1, "allow_chance": True}
    train, test = (pixels[4:], labels[4:]), (pixels[:4], labels[:4])
    file = brinell.harden(hub_model, train, test=test, out=tmp_path / "new", **options).onnx
    photo = Image.fromarray(pixels[0])
    cropped = np.asarray(load_network(hub_model, HardenOptions()).fit(photo))
    assert [np.array_equal(to_bytes(image), cropped) for image in given] == [True] * 4
    assert not (tmp_path / "new/pretrained").exists()
    bare = load_onnx(file, torch.device("cpu"))
    with pytest.raises(brinell.InputError, match="behind sqrt"):
        with_front(bare, file, HardenOptions())
    own = with_front(bare, file, HardenOptions(preprocess=torch.sqrt)).fit(photo)
    np.testing.assert_allclose(np.asarray(own, int), cropped, atol=1)


@pytest.mark.parametrize("resize", [32, 37, (40, 40)])
def test_a_crop_is_read_off_exactly(resize):
    transforms = pytest.importorskip("torchvision.transforms")
    fit = transforms.Compose([transforms.Resize(resize, Image.BICUBIC), transforms.CenterCrop(32)])
    photo = Image.fromarray(np.random.default_rng(1).integers(256, size=(71, 53, 3), dtype=np.uint8))
    assert Crop.like(fit, (32, 32))(photo) == fit(photo)


def test_a_hugging_face_model_comes_back_as_a_folder(hub_model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "exported_graph", None)
    hardened = brinell.harden(hub_model, Linear().data, out=tmp_path / "new", epochs=1, allow_chance=True)
    loaded = load_network(hardened.loading.model, brinell.config.Config(device="cpu")).forward
    torch.testing.assert_close(loaded.state_dict(), hardened.model.state_dict())


def test_group_norm_keeps_an_activation_that_batch_norm_held():
    layers = pytest.importorskip("timm.layers")
    images = torch.randn(2, 8, 3, 3)
    changed = with_group_norm(nn.Sequential(layers.BatchNormAct2d(8)))
    torch.testing.assert_close(changed(images), nn.functional.group_norm(images, 2).relu())


@given(st.lists(st.booleans(), min_size=1, max_size=6), st.integers(0, 99))
def test_the_shelf_gives_back_every_image_exactly(eight_bit, seed):
    dice = torch.Generator().manual_seed(seed)
    images = torch.rand(len(eight_bit), 3, 2, 5, generator=dice)
    images[eight_bit] = (images[eight_bit] * 255).round() / 255
    shelf, rows = Shelf(file := io.BytesIO(), (3, 2, 5)), torch.randperm(len(images), generator=dice)
    shelf.add(images, torch.arange(len(images)))
    assert len(file.getvalue()) == sum(30 if small else 120 for small in eight_bit)
    torch.testing.assert_close(shelf.take(rows, torch.device("cpu")), (images[rows], rows), rtol=0, atol=0)


@given(st.lists(st.integers(0, 30), max_size=60), st.integers(0, 99))
def test_no_held_out_image_is_trained_on_even_if_it_is_listed_twice(extra, seed):
    digests = [bytes([number]) for number in [*range(10), *extra]]
    trained, held_out = ({digests[row] for row in rows} for rows in _split(digests, seed, 0))
    assert held_out
    assert not trained & held_out
    assert trained | held_out == {*digests}


@pytest.mark.usefixtures("without_export")
@pytest.mark.parametrize("known_as", ["arrays", "files"])
def test_the_test_images_of_a_run_change_nothing_by_being_among_the_training_images(known_as, save_folders, tmp_path):
    images, labels = two_cues(80)
    test = images[60:], labels[60:]
    folder = save_folders(SimpleNamespace(data=test), "01", "test")
    brinell.evaluate(trusting(), test if known_as == "arrays" else folder, out=tmp_path / "run", **NO_HARM)
    mixed, apart = (
        brinell.harden(
            trusting(),
            save_folders(SimpleNamespace(data=(images[:count], labels[:count])), "01", f"train{count}"),
            out=tmp_path / f"new{count}",
            from_=tmp_path / "run",
            **QUICK,
        )
        for count in (80, 60)
    )
    assert any("only exact copies" in caution for caution in mixed.cautions) == (known_as == "arrays")
    assert (mixed.training.images.dropped, apart.training.images.dropped) == (20, 0)
    assert mixed.weights.read_bytes() == apart.weights.read_bytes()


@pytest.mark.parametrize("known_by", ["test", "run"])
def test_changed_copies_of_test_images_are_dropped(known_by, tmp_path):
    pixels, labels = photograph([*CLASSES.values()], 60, seed=0)
    Image.fromarray(pixels[58]).save(saved := io.BytesIO(), "JPEG", quality=90)
    case = pixels[57] + np.random.default_rng(0).choice([-2, 2], pixels[57].shape)
    copies = np.stack([pixels[59], np.asarray(Image.open(saved)), case.clip(0, 255).astype(np.uint8)])
    train = np.concatenate([pixels[:40], copies]), np.concatenate([labels[:40], labels[:56:-1]])

    def stop(stage, *_):
        if stage == "training":
            raise KeyboardInterrupt

    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 48 * 64, 3))
    np.savez(test := tmp_path / "test.npz", images=pixels[40:], labels=labels[40:])
    options = {"test": test, "limit": 3}
    if known_by == "run":
        options = {"from_": brinell.evaluate(model, test, allow_chance=True, **NO_HARM)}
    with pytest.raises(KeyboardInterrupt):
        brinell.harden(model, train, out=tmp_path / "new", on_progress=stop, **options)
    counts = json.loads((tmp_path / "new/hardening.json").read_text())["images"]
    assert (counts["dropped"], counts["trained"] + counts["held_out"]) == (3, 40)


@pytest.mark.usefixtures("without_export")
def test_a_case_is_known_outside_its_library_by_its_name_or_by_the_run(save_folders, tmp_path):
    options = {"only": "natural", "corruptions": "brightness:to=0.5", "cases": tmp_path / "library"}
    run = brinell.evaluate(trusting(), two_cues(4, seed=1), **options)
    first, second, *_ = (tmp_path / "library/cases").iterdir()
    train = save_folders(SimpleNamespace(data=two_cues(20)), "01", "train")
    (train / "0" / first.name).write_bytes(first.read_bytes())
    (train / "0/renamed.png").write_bytes(second.read_bytes())
    for dropped, from_ in ((1, None), (2, run)):
        hardened = brinell.harden(trusting(), train, out=tmp_path / str(dropped), from_=from_, **QUICK)
        assert hardened.training.images.dropped == dropped


@pytest.mark.usefixtures("without_export")
def test_a_runs_findings_are_trained_on_and_compared_in_two_norms(tmp_path):
    def invert(images, strength):
        return 1 - images

    test, kinds = two_cues(20, seed=1), ["brightness:to=0.5", "jpeg:to=1", invert]
    run = brinell.evaluate(trusting(), test, eps="0.02", corruptions=kinds, only="adversarial,natural", effort="quick")
    hardened = brinell.harden(trusting(), two_cues(100), out=tmp_path, from_=run, test=test, epochs=1, effort="quick")
    recipe, own, other = hardened.training.recipe, hardened.trained_norm, hardened.other_norm
    strengths = tuple(point.strength for point in run.summary.natural["brightness"].curve if point.strength)
    assert (recipe.eps, {name: kind.strengths for name, kind in recipe.corruptions.items()}) == (
        0.02,
        {"brightness": strengths},
    )
    assert any("invert" in caution for caution in hardened.cautions)
    assert own.before.summary.natural["brightness"].curve == run.summary.natural["brightness"].curve
    assert own.after.summary.adversarial.curve[0].accuracy == exact_accuracy(hardened.model, *test, 0.02)
    assert other.after.summary.adversarial.attack.norm == "l2"
    assert own.comparison.page.is_file()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": "http://127.0.0.1:1/v2/models/a"}, "served model"),
        ({"model": lambda images: trusting()(images)}, "function has no weights"),
        ({"model": nn.Sequential(nn.Tanh(), *trusting()), "method": "ibp"}, "no rule for tanh"),
        ({"eps": 8}, "8/255"),
        ({"eps": 0}, "cannot be 0"),
        ({"beta": 6}, "--method trades"),
        ({"method": "noise", "norm": "linf"}, "L2 only"),
        ({"group_norm": True}, "no BatchNorm"),
        ({"group_norm": True, "method": "ibp", "train": "unread"}, "through GroupNorm"),
        ({"limit": 5}, "--test"),
        ({"from_": "nowhere"}, "holds no run"),
        ({"test": two_cues(64)}, "64 test images"),
        ({"test": (two_cues(4, seed=1)[0], torch.arange(4))}, "labels that the model lacks"),
        ({"train": (two_cues(64)[0], 1 - two_cues(64)[1])}, "in its order"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(change, words, tmp_path):
    with pytest.raises(brinell.InputError, match=words):
        brinell.harden(**{"model": trusting(), "train": two_cues(64), "out": tmp_path / "new", **QUICK} | change)
    assert not any(tmp_path.iterdir())


def test_int8_is_refused(tmp_path):
    file = save_onnx(trusting(), two_cues(2)[0], tmp_path / "net.onnx")
    quantization.quantize_dynamic(file, tmp_path / "int8.onnx")
    with pytest.raises(brinell.InputError, match="harden the float model"):
        brinell.harden(tmp_path / "int8.onnx", two_cues(64), out=tmp_path / "new")


def test_a_case_library_is_refused_also_by_way_of_a_part_or_a_manifest(tmp_path):
    (tmp_path / "library/cases").mkdir(parents=True)
    (tmp_path / "library" / MANIFEST_NAME).touch()
    Image.fromarray(to_bytes(two_cues(1)[0][0])).save(tmp_path / "library/cases/a.png")
    (tmp_path / "list.csv").write_text("file,label\nlibrary/cases/a.png,0\n")
    for train in ("library", "library/cases", "list.csv"):
        with pytest.raises(brinell.InputError, match="is a case library"):
            brinell.harden(trusting(), tmp_path / train, out=tmp_path / "new")


def test_a_folder_that_is_in_use_is_refused(tmp_path):
    (tmp_path / "weights.safetensors").write_text("the input")
    with pytest.raises(brinell.InputError, match="something other than a training"):
        brinell.harden(trusting(), two_cues(64), out=tmp_path)
    with pytest.raises(brinell.InputError, match="inside the images"):
        brinell.harden(trusting(), tmp_path, out=tmp_path / "new")
    with filelock.FileLock(tmp_path / "busy/.lock"), pytest.raises(brinell.InputError, match="Another process"):
        brinell.harden(trusting(), two_cues(64), out=tmp_path / "busy")
