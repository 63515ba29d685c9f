"""A worker has none of the user's files."""

import pickle
import shutil
import sys
import threading

import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import brinell
from brinell.execution import package, pickling, user_code
from tests.workers import CHEAP, Shuffling, ready, small_net, stored

FILES = {
    "net.py": """
import torch
from torch import nn
from own_parts.head import Head

def build():
    model = nn.Sequential(nn.Flatten(), Head(192, 3))
    model.load_state_dict(torch.load("linear.pt"))
    return model
""",
    "own_parts/head.py": """
import functools
from torch import nn
from own_parts import late

@functools.cache
def one():
    return 1

class Head(nn.Linear):
    def forward(self, features):
        from .late import gain
        return super().forward(features) * gain() * one()

    def fit(self):
        from own_parts.train import main
""",
    "own_parts/train.py": "raise SystemExit('This script must not be run.')\n",
    "own_parts/late.py": "def gain():\n    from own_parts import constants\n    return constants.GAIN\n",
    "own_parts/constants.py": "GAIN = 2\n",
    "own_parts/secret.py": "TOKEN = 'not for the cluster'\n",
    "extras.py": """
import torch

def soften(images):
    return images * 0.99

def dim(images, strength):
    return images * (1 - strength)

def jolt(model, images, labels, eps):
    return (images + eps * torch.randn_like(images).sign()).clamp(0, 1)
""",
}


def write_project(folder, linear):
    """A factory that reads its own weights and imports its neighbours, some of them only while it runs."""
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    torch.save({"1.weight": linear.weight, "1.bias": linear.bias}, folder / "linear.pt")
    return {"preprocess": "extras.py:soften", "corruptions": "extras.py:dim", "attacks": "auto,extras.py:jolt"}


def forget_project():
    for name in [name for name in sys.modules if name.startswith(("own_parts", "brinell_user_"))]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def _no_leftovers():
    yield
    user_code.uninstall()
    forget_project()


class Elsewhere(Shuffling):
    """Its workers start after the user's files have gone."""

    def __init__(self, folder):
        super().__init__(0)
        self.folder = folder

    def brief(self, package):
        super().brief(package)
        self.hidden = self.folder.with_name("hidden")

    def news(self, seconds):
        modules = dict(sys.modules)
        shutil.move(self.folder, self.hidden)
        forget_project()
        try:
            yield from [*super().news(seconds)]
        finally:
            shutil.move(self.hidden, self.folder)
            sys.modules.update(modules)


def test_a_factory_goes_with_its_neighbours_plug_ins_and_surrogate(linear, tmp_path, monkeypatch):
    options = CHEAP | write_project(tmp_path / "own", linear) | {"only": "adversarial,natural"}
    options |= {"surrogate": "net.py:build", "attacks": options["attacks"] + ",transfer"}
    monkeypatch.chdir(tmp_path / "own")
    alone, crew = stored("net.py:build", linear.data, **options), Elsewhere(tmp_path / "own")
    assert stored("net.py:build", linear.data, crew, **options) == alone
    assert b"not for the cluster" not in crew.package


def test_an_onnx_file_goes_with_its_external_data(linear, tmp_path):
    weights = [numpy_helper.from_array(value.numpy(), name) for name, value in linear.state_dict().items()]
    nodes = [
        helper.make_node("Flatten", ["x"], ["f"]),
        helper.make_node("Gemm", ["f", "weight", "bias"], ["y"], transB=1),
    ]
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in (("x", ["n", 3, 8, 8]), ("y", ["n", 3]))
    ]
    graph = helper.make_model(
        helper.make_graph(nodes, "net", *ends, weights), opset_imports=[helper.make_opsetid("", 17)], ir_version=9
    )
    (tmp_path / "own").mkdir()
    onnx.save(graph, file := tmp_path / "own" / "net.onnx", save_as_external_data=True, location="net.data")
    assert (tmp_path / "own" / "net.data").exists()
    options = CHEAP | {"only": "adversarial"}
    assert stored(file, linear.data, Elsewhere(tmp_path / "own"), **options) == stored(file, linear.data, **options)


def normed(model):
    nn.utils.parametrizations.weight_norm(model[1])
    model.locks = threading.Lock(), threading.RLock()
    return model


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("wrap", [torch.jit.script, normed, lambda model: lambda images: model(images).softmax(1)])
def test_what_plain_pickle_refuses_is_sent(wrap):
    model, data = small_net(10)
    model, options = wrap(model), CHEAP | {"only": "adversarial"}
    assert stored(model, data, Shuffling(0), **options) == stored(model, data, **options)


def test_what_cannot_be_sent_is_refused_with_the_fix(linear):
    linear.numbers = (number for number in range(3))
    with pytest.raises(brinell.InputError, match=r"cannot be sent to a worker \(cannot pickle.*leave out --workers"):
        stored(linear, linear.data, Shuffling(0), **CHEAP)


def test_what_was_on_the_main_device_goes_to_the_workers():
    cpu, other = torch.device("cpu"), torch.device("meta")
    layer, device = pickling.loads(pickling.dumps((nn.Linear(2, 2), cpu), lambda _: None), cpu, other)
    assert (layer.weight.device, device) == (other, other)


@pytest.mark.parametrize("start", [1, 2, 3, 4, 8])
def test_weights_from_a_mapped_file_give_the_same_bits(start):
    torch.manual_seed(0)
    cpu, layer, features = torch.device("cpu"), nn.Linear(2048, 100), torch.randn(1, 2048)
    layer.weight.data = torch.from_numpy(torch.randn(start + 204_800).numpy()[start:]).view(100, 2048)
    sent = pickling.loads(pickling.dumps(layer, lambda _: None), cpu, cpu)
    assert sent.weight.data_ptr() % 64 == 4 * start
    assert torch.equal(sent(features), layer(features))


def test_a_worker_with_another_brinell_is_refused(linear):
    with ready(linear, linear.data) as (setup, _):
        versions, *rest = pickle.loads(package.pack(setup))
    with pytest.raises(brinell.InputError, match=r"A worker has Brinell .*, and this run 0\.0\.1"):
        package.unpack(pickle.dumps((versions | {"Brinell": "0.0.1"}, *rest)))


class Forgetful(nn.Linear):
    """It comes out of a pickle changed."""

    gain = 1

    def forward(self, images):
        return super().forward(images.flatten(1)) * self.gain

    def __setstate__(self, state):
        super().__setstate__(state)
        if self.changes == "weights":
            self.bias.data += 1e-4
        else:
            self.gain = 1.01


@pytest.mark.parametrize("changes", ["weights", "answers"])
def test_a_model_that_is_another_on_the_worker_is_refused(linear, changes):
    model = Forgetful(192, 3)
    model.changes = changes
    with pytest.raises(brinell.InputError, match="other weights or gives other answers"):
        stored(model, linear.data, Shuffling(0), **CHEAP)


@pytest.mark.parametrize("error", [ZeroDivisionError("no scores"), brinell.InputError("Wrong: mend it.")])
def test_a_workers_error_is_raised_as_in_the_loop(linear, error):
    def model(images):
        if len(images) == 40:
            raise error
        return linear(images)

    for crew in (None, Shuffling(0)):
        with pytest.raises(type(error)) as raised:
            stored(model, linear.data, crew, **CHEAP)
        assert raised.value.args == error.args
    assert "in model\n" in raised.value.__notes__[0]
