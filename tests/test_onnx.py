import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from torch import nn

import brinell
from tests.linear import Linear
from tests.test_blocked_gradients import Step, agreement, assert_bridged, prepared

pytestmark = pytest.mark.filterwarnings("ignore")


class Wrapped(nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, x):
        return self.function(self.model, x)


@pytest.fixture
def export(tmp_path):
    def save(model, example, fixed=False, dynamo=False):
        file = tmp_path / "net.onnx"
        if dynamo:
            torch.onnx.export(model.eval(), (example,), file, external_data=True, verbose=False)
        else:
            axes = None if fixed else {"x": {0: "batch"}}
            torch.onnx.export(model.eval(), (example,), file, input_names=["x"], dynamic_axes=axes, dynamo=False)
        return file

    return save


def assert_exact(file, model, eps=None, **options):
    eps = eps or model.eps
    result = brinell.attack(file, *model.data, eps, **options)
    assert result.robust().tolist() == (model.distances > eps).tolist()
    assert result.random_searched == 0


@pytest.mark.parametrize("batch", [1, 3])
def test_a_fixed_batch_size(linear, export, batch):
    pinned = Wrapped(linear, lambda model, x: model(x.reshape(batch, 192)))
    assert_exact(export(pinned, linear.images[:batch], fixed=True), linear)


def test_nhwc_input(linear, export):
    nhwc = Wrapped(linear, lambda model, x: model(x.permute(0, 3, 1, 2)))
    assert_exact(export(nhwc, linear.images.permute(0, 2, 3, 1)), linear)


def test_uint8_input_is_attacked_in_whole_levels(linear, export):
    file = export(Wrapped(linear, lambda model, x: model(x.float() / 255)), (linear.images * 255).byte())
    assert_exact(file, linear, 8 / 255)
    between = brinell.evaluate(file, linear.data, eps=["0.9/255", "8.9/255"], only="adversarial").summary
    assert [point.robust for point in between.adversarial.curve] == [40, (linear.distances > 8 / 255).sum()]


@pytest.mark.parametrize("last", [lambda z: z.softmax(1), lambda z: (z[:, 1] - z[:, 0]).sigmoid()])
def test_saturated_probabilities(export, last):
    model = Linear(classes=2, scale=50)
    file = export(Wrapped(model, lambda inner, x: last(inner(x))), model.images)
    assert_exact(file, model)
    assert brinell.check(file, model.data).model.output_kind == "probabilities"


def test_several_outputs_need_a_choice(linear, export):
    file = export(Wrapped(linear, lambda model, x: (x.mean((2, 3)), model(x))), linear.images)
    with pytest.raises(brinell.InputError, match="--output"):
        brinell.attack(file, *linear.data, 0.1)
    assert_exact(file, linear, output=1)


def test_external_weights_are_used_and_hashed(export):
    model = Linear(classes=10)
    file = export(model, model.images[:1], dynamo=True)
    assert_exact(file, model)
    before = brinell.check(file, model.data).model.sha256
    weights = file.with_suffix(".onnx.data")
    weights.write_bytes(bytes([weights.read_bytes()[0] ^ 1]) + weights.read_bytes()[1:])
    assert brinell.check(file, model.data).model.sha256 != before
    weights.unlink()
    with pytest.raises(brinell.InputError, match=r"\.data file"):
        brinell.check(file, model.data)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_converted_network_is_as_breakable_as_its_source(convnet, export, dynamo):
    model, images, labels = convnet
    result = brinell.attack(export(model, images[:1], dynamo=dynamo), images, labels, 0.012)
    assert result.robust().tolist() == brinell.attack(model, images, labels, 0.012).robust().tolist()


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images):
        self.batches = iter([{"x": images.numpy()}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("scheme", ["dynamic", "QDQ", "QOperator"])
def test_int8_gets_gradients_and_onnxruntime_has_the_last_word(convnet, export, tmp_path, scheme):
    model, images, labels = convnet
    source, file = export(model, images), tmp_path / "int8.onnx"
    if scheme == "dynamic":
        quantization.quantize_dynamic(source, file, weight_type=quantization.QuantType.QUInt8)
    else:
        layout = quantization.QuantFormat[scheme]
        quantization.quantize_static(source, file, Calibration(images), quant_format=layout, reduce_range=True)
    result = brinell.attack(file, images, labels, 0.02)
    session = onnxruntime.InferenceSession(file)
    answers = torch.tensor([session.run(None, {"x": x[None].numpy()})[0].argmax() for x in result.adversarial])
    assert (answers == labels).tolist() == result.robust().tolist()
    assert result.robust().sum() <= brinell.attack(model, images, labels, 0.02).robust().sum() + 2
    assert prepared(file, images).model.blocker is None
    assert "without its rounding" in brinell.check(file, (images, labels)).model.gradients


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_int8_graph_has_the_gradient_of_its_source(convnet, export, tmp_path, per_channel):
    model, images, _ = convnet
    options = {"weight_type": quantization.QuantType.QUInt8, "per_channel": per_channel}
    quantization.quantize_dynamic(export(model, images), file := tmp_path / "int8.onnx", **options)
    assert agreement(prepared(file, images).model.stand_in, model, images) > 0.98


def test_a_graph_that_slices_prints_no_warning(linear, export, recwarn):
    file = export(Wrapped(linear, lambda model, x: model(x)[:, :2]), linear.images)
    recwarn.clear()
    assert prepared(file, linear.images).model.stand_in
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_a_graph_that_cannot_be_converted_is_searched_at_random_and_says_so(export):
    model = Linear(shape=(1, 4, 4), count=12)
    file = export(model, model.images)
    graph = onnx.load(file)
    scores, graph.graph.node[-1].output[0] = graph.graph.output[0].name, "raw"
    graph.graph.node.append(
        onnx.helper.make_node("Scaler", ["raw"], [scores], domain="ai.onnx.ml", scale=[1.0], offset=[0.0])
    )
    graph.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(graph, file)
    summary = brinell.evaluate(file, model.data, eps=model.eps, only="adversarial").summary
    assert summary.adversarial.curve[0].robust == sum(model.survivors)
    assert "could not be converted" in summary.cautions[0]
    assert "Square" in summary.cautions[0]


@pytest.mark.parametrize("stored", ["{0: 'dog', 1: 'cat', 2: 'ant'}", '["dog", "cat", "ant"]', "dog, cat, ant"])
def test_class_names_come_from_the_metadata(linear, export, save_folders, stored):
    file = export(linear, linear.images)
    graph = onnx.load(file)
    onnx.helper.set_model_props(graph, {"names": stored})
    onnx.save(graph, file)
    found = brinell.check(file, save_folders(linear, ["dog", "cat", "ant"]))
    assert (found.classes, found.correct) == (("dog", "cat", "ant"), found.tried)


def test_arrays_of_another_shape_are_refused(linear, export):
    with pytest.raises(brinell.InputError, match="is 9x9 grey but the model is run on 8x8 colour"):
        brinell.check(export(linear, linear.images), (torch.rand(2, 1, 9, 9), [0, 1]))


def test_group_norm_has_gradients(export, linear):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(144, 3))
    assert brinell.check(export(model, linear.images), linear.data, allow_chance=True).model.has_gradients


ONNX_BLOCKERS = {
    "Round": lambda x: (x * 255).round() / 255,
    "Floor": lambda x: (x * 255 + 0.5).floor() / 255,
    "Ceil": lambda x: (x * 255 - 0.5).ceil() / 255,
    "Cast": lambda x: (x * 255 + 0.5).to(torch.uint8).float() / 255,
    "QuantizeLinear": lambda x: torch.fake_quantize_per_tensor_affine(x, 1 / 255, 0, 0, 255),
}
ONNX_THRESHOLDS = {
    "Sign": lambda x: (x - 0.5).sign() / 4 + 0.5,
    "Greater": lambda x: (x > 0.5).float(),
    "Where": lambda x: torch.where(x > 0.5, 0.7, 0.3),
}


@pytest.mark.parametrize("operator", ONNX_BLOCKERS)
def test_a_rounding_in_the_graph_costs_no_strength(linear, export, operator):
    file = export(nn.Sequential(Step(ONNX_BLOCKERS[operator]), linear), linear.images)
    assert_bridged(file, linear, linear.images, "cast" if operator == "Cast" else "rounding")
    assert_exact(file, linear, 2 / 255)


@pytest.mark.parametrize("operator", ONNX_THRESHOLDS)
def test_a_threshold_in_the_graph_is_crossed(linear, export, operator):
    file = export(nn.Sequential(Step(ONNX_THRESHOLDS[operator]), linear), linear.images)
    assert_bridged(file, linear, linear.images, "threshold", least=0.85)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_rounding_in_a_graph_with_a_fixed_batch_size(linear, export, batch):
    pinned = Wrapped(linear, lambda model, x: model(ONNX_BLOCKERS["Round"](x).reshape(batch, 192)))
    assert_bridged(export(pinned, linear.images[:batch], fixed=True), linear, linear.images, "round")


def test_a_preprocessing_function_runs_in_front_of_a_graph(linear, export):
    model = prepared(export(linear, linear.images), linear.images, preprocess=lambda x: x.numpy() ** 2).model
    assert torch.allclose(model.logits(linear.images), linear(linear.images**2), atol=1e-4)
    assert agreement(model.stand_in, linear, linear.images) > 0.9999
