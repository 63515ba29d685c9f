"""Reaching the features of torch code and of ONNX files."""

import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn
from torch.nn import functional

import brinell
from tests.test_unknown_inputs import FROM_FEATURES, Case


@pytest.fixture(scope="module")
def case():
    return Case()


@pytest.fixture(scope="module")
def expected(case):
    return areas(case.evaluate().summary)


def areas(summary):
    return {name: found.auroc for name, found in summary.ood["wild"].detectors.items()}


def forms(model):
    body, (weight, bias) = model[:3], model[3].parameters()
    return {
        "function": lambda x: model(x),
        "product, then bias": lambda x: body(x) @ weight.T + bias,
        "1x1 convolution, then pooling": lambda x: functional.conv2d(
            body(x)[:, :, None, None] * torch.tensor([[0.5, 1.5], [1, 1]]), weight[:, :, None, None], bias
        ).mean((2, 3)),
        "softmax": lambda x: model(x).softmax(1),
        "a later head": lambda x: {"logits": model(x), "other": functional.linear(body(x).square(), weight)},
        "TorchScript": torch.jit.script(model),
    }


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_every_form_of_one_network_gives_the_same_figures(case, expected):
    for name, model in forms(case.model).items():
        assert areas(case.evaluate(model=model).summary) == pytest.approx(expected, abs=1e-3), name


@pytest.mark.parametrize("squash", [lambda z: z.log_softmax(1), lambda z: z.exp() / z.exp().sum(1, keepdim=True)])
def test_with_only_probabilities_two_scores_are_left_out(case, expected, squash):
    summary = case.evaluate(model=lambda x: squash(case.model(x).double())).summary
    assert summary.ood_detection.left_out.keys() == {"max-logit", "energy"}
    assert areas(summary) == pytest.approx({name: expected[name] for name in areas(summary)}, abs=1e-3)


def test_a_temperature_belongs_to_the_head(case):
    cooled = Case()
    for part in cooled.model[3].parameters():
        part /= 3
    found = case.evaluate(model=lambda x: case.model(x) / 3).summary
    assert areas(found) == pytest.approx(areas(cooled.evaluate().summary), abs=1e-3)


def test_one_logit_favours_neither_class(case):
    body, (weight, bias), found = case.model[:3], case.model[3].parameters(), []
    for sign in (1, -1):

        def model(images, sign=sign):
            return functional.linear(body(images), sign * weight[:1], sign * (bias[:1] - 2))

        test, train = ((images, (model(images)[:, 0] > 0).long()) for images, _ in (case.test, case.train))
        found.append(areas(case.evaluate(model=model, data=test, train=train).summary))
    assert found[0].keys() == {"softmax", "entropy", *FROM_FEATURES}
    assert found[0] == pytest.approx(found[1])


def test_a_layer_that_does_not_make_the_logits_is_not_guessed(case, expected):
    class Bent(nn.Module):
        def forward(self, logits):
            return logits**3

    bent = nn.Sequential(*case.model, Bent())
    left_out = case.evaluate(model=bent).summary.ood_detection.left_out
    assert all("--features" in left_out[name] for name in FROM_FEATURES)
    named = case.evaluate(model=bent, features="3").summary
    assert named.ood_detection.left_out.keys() == {"vim", "scale"}
    assert (areas(named)["knn"], areas(named)["rmds"]) == (expected["knn"], expected["rmds"])
    assert not bent[3]._forward_pre_hooks


def test_named_layers(case, expected):
    assert areas(case.evaluate(features="3").summary) == pytest.approx(expected)
    found = case.evaluate(features="1").summary.ood_detection
    assert (found.features.layer, found.features.width, found.left_out.keys()) == ("1", 192, {"vim", "scale"})
    with pytest.raises(brinell.InputError, match="--features fc is not a layer of the model: use a name such as 3, 2"):
        case.evaluate(features="fc")
    with pytest.raises(brinell.InputError, match="add --train"):
        case.evaluate(features="3", train=None)


def test_scale_is_left_out_for_signed_features(case):
    model = nn.Sequential(*case.model[:2], nn.Tanh(), case.model[3])
    assert case.evaluate(model=model, allow_chance=True).summary.ood_detection.left_out.keys() == {"scale"}


def save_onnx(model, file, last, batch):
    w1, b1, w2, b2 = (part.numpy() for part in model.parameters())
    stored = {"w1": w1, "b1": b1, "w2": w2, "b2": b2, "columns": w2.T, "kernel": w2[:, :, None, None]}
    stored["axes"] = torch.tensor([2, 3]).numpy()
    node = helper.make_node
    endings = {
        "Gemm": [node("Gemm", ["h", "w2", "b2"], ["z"], "last", transB=1)],
        "MatMul": [node("MatMul", ["h", "columns"], ["m"], "last"), node("Add", ["m", "b2"], ["z"])],
        "computed weight": [node("Transpose", ["w2"], ["t"]), node("Gemm", ["h", "t", "b2"], ["z"], "last")],
        "Conv": [
            node("Unsqueeze", ["h", "axes"], ["u"]),
            node("Conv", ["u", "kernel", "b2"], ["c"], "last"),
            node("Flatten", ["c"], ["z"]),
        ],
    }
    start = [node("Flatten", ["x"], ["f"]), node("Gemm", ["f", "w1", "b1"], ["g"], transB=1)]
    graph = helper.make_graph(
        [*start, node("Softplus", ["g"], ["h"]), *endings[last], node("Softmax", ["z"], ["p"])],
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [batch, 3, 8, 8])],
        [helper.make_tensor_value_info("p", onnx.TensorProto.FLOAT, [batch, 3])],
        [numpy_helper.from_array(value, name) for name, value in stored.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), file)
    return file


@pytest.mark.parametrize(("last", "batch"), [("Gemm", "n"), ("MatMul", 1), ("Conv", 7), ("computed weight", "n")])
def test_onnx_gives_the_figures_of_its_torch_source(case, expected, tmp_path, last, batch):
    summary = case.evaluate(model=save_onnx(case.model, tmp_path / "net.onnx", last, batch)).summary
    assert summary.ood_detection.features.layer == "last"
    assert areas(summary) == pytest.approx(expected, abs=1e-3)


def test_named_onnx_nodes_and_values(case, expected, tmp_path):
    file = save_onnx(case.model, tmp_path / "net.onnx", "Gemm", "n")
    for name in ("last", "h"):
        assert areas(case.evaluate(model=file, features=name).summary) == pytest.approx(expected, abs=1e-3)
    for name, message in (("fc", "is not a layer"), ("b2", "does not get one row")):
        with pytest.raises(brinell.InputError, match=message):
            case.evaluate(model=file, features=name)
