"""Model files that can run code."""

import pickle

import pytest
import torch
from torch import nn

import brinell


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


def as_module(linear):
    module = nn.Sequential(nn.Flatten(), nn.Linear(192, 3))
    module[1].load_state_dict({"weight": linear.weight, "bias": linear.bias})
    return module.eval()


def exported(module, images, file):
    torch.export.save(torch.export.export(module, (images,), dynamic_shapes=({0: torch.export.Dim.AUTO},)), file)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("pickled.pt", lambda module, _, file: torch.save(module, file)),
        ("scripted.pt", lambda module, images, file: torch.jit.trace(module, images).save(str(file))),
        ("exported.pt2", exported),
    ],
)
def test_a_whole_model_needs_trust_and_then_gives_the_modules_result(linear, tmp_path, name, save):
    save(as_module(linear), linear.images, file := tmp_path / name)
    with pytest.raises(brinell.InputError, match="--trust"):
        brinell.attack(file, *linear.data, 1 / 255)
    expected = brinell.attack(linear, *linear.data, 1 / 255).robust()
    assert 0 < expected.sum() < len(expected)
    assert brinell.attack(file, *linear.data, 1 / 255, trust=True).robust().tolist() == expected.tolist()


def test_no_file_runs_code_without_trust(linear, tmp_path, save_factory):
    sprung = tmp_path / "sprung"
    torch.save({"1.weight": Trap(sprung)}, tmp_path / "trap.pt")
    (tmp_path / "trap.pkl").write_bytes(pickle.dumps(Trap(sprung)))
    for model, options in [
        (tmp_path / "trap.pt", {}),
        (tmp_path / "trap.pkl", {}),
        (save_factory(linear)[0], {"weights": tmp_path / "trap.pt", "trust": True}),
        (linear, {"surrogate": tmp_path / "trap.pt"}),
    ]:
        with pytest.raises(brinell.InputError):
            brinell.check(model, linear.data, **options)
    assert not sprung.exists()


def test_a_state_dict_is_not_a_model(linear, tmp_path):
    torch.save(as_module(linear).state_dict(), tmp_path / "net.pth")
    with pytest.raises(brinell.InputError, match=r"holds weights.*--weights"):
        brinell.check(tmp_path / "net.pth", linear.data, trust=True)
