import copy
import gc
import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import brinell
from brinell.data.selection import in_turn
from brinell.models.fast_copy import Recorder
from tests.linear import Linear


def lead(logits):
    return logits[:, 1:] - logits[:, :1]


BINARY_FORMS = {
    "flat logit": lambda z: lead(z)[:, 0],
    "squeezed logit": lambda z: lead(z).squeeze(),
    "column logit": lead,
    "sigmoid": lambda z: lead(z).sigmoid(),
    "two columns": lambda z: z,
}


@pytest.mark.parametrize("form", BINARY_FORMS)
@pytest.mark.parametrize("scale", [0.01, 1, 30])
@pytest.mark.parametrize("classes", [(0, 1), (0,), (1,)])
def test_every_form_of_a_binary_model_gives_one_result(form, scale, classes):
    model = Linear(classes=2, scale=scale)
    rows = torch.isin(model.labels, torch.tensor(classes))
    result = brinell.attack(lambda x: BINARY_FORMS[form](model(x)), model.images[rows], model.labels[rows], model.eps)
    assert result.robust().tolist() == (model.distances[rows] > model.eps).tolist()


def test_a_sigmoid_written_by_hand_is_recognised():
    model = Linear(classes=2, scale=0.3)
    result = brinell.attack(lambda x: 1 / (1 + (-lead(model(x))).exp()), *model.data, model.eps)
    assert result.robust().tolist() == model.survivors


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize(
    ("kind", "last"),
    [("logits", nn.Identity()), ("probabilities", nn.Softmax(1)), ("log-probabilities", nn.LogSoftmax(1))],
)
def test_the_kind_of_output_is_named_and_changes_nothing(kind, last, scale):
    model = Linear(scale=scale)
    summary = brinell.evaluate(nn.Sequential(model, last), model.data, eps=model.eps, only="adversarial").summary
    assert summary.model.output_kind == kind
    assert summary.adversarial.curve[0].robust == sum(model.survivors)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: {"features": z * 2, "logits": z},
        lambda z: SimpleNamespace(logits=z),
        lambda z: (z,),
        lambda z: (z.argmax(1), z),
        lambda z: z[:, :, None, None],
    ],
)
def test_scores_are_found_inside_an_output(linear, wrap):
    assert brinell.attack(lambda x: wrap(linear(x)), *linear.data, linear.eps).robust().tolist() == linear.survivors


def test_two_plausible_outputs_need_a_choice(linear):
    both = lambda x: (-linear(x), linear(x))  # noqa: E731
    with pytest.raises(brinell.InputError, match=r"several outputs .* --output"):
        brinell.attack(both, *linear.data, linear.eps)
    assert brinell.attack(both, *linear.data, linear.eps, output=1).robust().tolist() == linear.survivors


def test_labels_in_place_of_scores_are_refused(linear):
    with pytest.raises(brinell.InputError, match="must return float scores"):
        brinell.attack(lambda x: linear(x).argmax(1), *linear.data, 0.1)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: partial(m.forward), lambda m: lambda x: m(x)])
@pytest.mark.parametrize("crash", [False, True])
def test_the_callers_model_and_random_state_are_left_alone(convnet, wrap, crash):
    model, images, labels = convnet
    expected = brinell.attack(model, images, labels, 0.012).robust()
    model.train()
    model[4].eval().requires_grad_(False)
    model[0].weight.grad = torch.ones_like(model[0].weight)
    calls = iter(range(10**6))
    model[-1].register_forward_hook(lambda *_: {}["crash"] if crash and next(calls) == 30 else None)

    def state():
        grads = [None if p.grad is None else p.grad.tolist() for p in model.parameters()]
        flags = [m.training for m in model.modules()], [(p.requires_grad, p.stride()) for p in model.parameters()]
        dice = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
        return {name: value.tolist() for name, value in model.state_dict().items()}, grads, flags, dice

    before = state()
    if crash:
        with pytest.raises(KeyError):
            brinell.attack(wrap(model), images, labels, 0.012)
    else:
        assert brinell.attack(wrap(model), images, labels, 0.012).robust().tolist() == expected.tolist()
    assert state() == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_attack_works_where_the_caller_has_gradients_off(linear, mode):
    eps = linear.eps
    with mode():
        result = brinell.attack(linear, linear.images.clone(), linear.labels.clone(), eps)
    assert (result.robust().tolist(), result.random_searched) == (linear.survivors, 0)


def test_a_model_may_change_its_input_in_place(linear):
    images = linear.images.clone()
    result = brinell.attack(lambda x: linear(x.mul_(2) / 2), images, linear.labels, linear.eps)
    assert result.robust().tolist() == linear.survivors
    assert torch.equal(images, linear.images)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_inputs_are_cast_to_the_models_type(linear, dtype):
    result = brinell.attack(copy.deepcopy(linear).to(dtype), *linear.data, linear.eps)
    assert abs(int(result.robust().sum()) - sum(linear.survivors)) <= 1


def test_mean_and_std_are_part_of_the_model(linear):
    result = brinell.attack(lambda x: linear(x * 0.2 + 0.4), *linear.data, linear.eps, mean=0.4, std=[0.2] * 3)
    assert result.robust().tolist() == linear.survivors


def test_a_forgotten_normalisation_stops_the_run_and_a_weak_model_does_not():
    model = Linear(classes=10, count=100)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    bare = lambda x: model(x * std + mean)  # noqa: E731
    first = in_turn(model.labels.tolist())[:32]
    wrong = int((bare(model.images).argmax(1) != model.labels)[first].sum())
    with pytest.raises(brinell.InputError, match=rf"{wrong} more of 32 .* --mean 0.485,0.456,0.406 --std 0.229"):
        brinell.check(bare, model.data)
    found = brinell.check(bare, model.data, mean=mean.flatten().tolist(), std=std.flatten().tolist())
    assert found.correct == found.tried
    half_wrong = (model.labels + torch.arange(100) % 2) % 10
    assert brinell.check(model, (model.images, half_wrong)).correct == 50


def test_nan_is_never_right(linear):
    position = int((linear.labels == 0).nonzero()[0])

    def model(x):
        near = (x - linear.images[position]).abs().amax((1, 2, 3)) < 0.1
        return linear(x).masked_fill(near[:, None], torch.nan)

    results = brinell.evaluate(model, linear.data, eps=[0, linear.eps])
    summary = results.summary
    assert (summary.clean.correct, summary.clean.no_answer, results.distances[position]) == (39, 1, 0)
    assert summary.adversarial.curve[1].robust == sum(linear.survivors) - linear.survivors[position]
    assert any(f"NaN on 1 test images (#{position})" in caution for caution in summary.cautions)


def test_a_model_that_depends_on_its_batch_is_inconclusive(linear):
    centred = lambda x: linear(x - x.mean(0) + 0.5)  # noqa: E731
    assert brinell.evaluate(centred, linear.data, only="natural", allow_chance=True).summary.status == "inconclusive"


def test_a_numpy_model_is_attacked_without_gradients_and_the_summary_says_so():
    model = Linear(shape=(1, 4, 4), count=12)
    numpy_model = lambda x: x.numpy().reshape(len(x), -1) @ weight.T + bias  # noqa: E731
    weight, bias = model.weight.detach().numpy(), model.bias.detach().numpy()
    summary = brinell.evaluate(numpy_model, model.data, eps=model.eps, only="adversarial").summary
    assert summary.adversarial.curve[0].robust == sum(model.survivors)
    assert "No gradient could be had" in summary.cautions[0]
    assert summary.status == "inconclusive"


def test_no_tensors_pile_up_over_many_calls(linear):
    def tensors_after(calls):
        for _ in range(calls):
            brinell.attack(linear, linear.images[:2], linear.labels[:2], 0.2)
        gc.collect()
        return sum(type(item) is torch.Tensor for item in gc.get_objects())

    assert tensors_after(1) == tensors_after(200)


class Shortcut(nn.Module):
    """The second convolution's result is used twice, so its BatchNorm must stay."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(3, 4, 3, bias=False), nn.Conv2d(4, 4, 3)])
        self.norms = nn.ModuleList([nn.BatchNorm2d(4), nn.BatchNorm2d(4)])

    def forward(self, x):
        x = self.convs[1](self.norms[0](self.convs[0](x)).relu())
        return (x + self.norms[1](x)).view(len(x), -1)[:, :5]


def test_batch_norm_is_folded_only_where_that_is_safe():
    model, images = Shortcut(), torch.rand(6, 3, 8, 8)
    model(images * 5)
    with Recorder() as recorder:
        expected = model.eval()(images)
    folded = recorder.folded()
    assert [norm.running_mean in folded.skipped for norm in model.norms] == [True, False]
    features = nn.Sequential(model.convs[0], model.norms[0])
    plain = features(images)
    with folded:
        assert torch.allclose(features(images), plain, atol=1e-5)
    # Its view() rejects the fast layout, and the attack must still get gradients.
    assert brinell.attack(model, images, expected.argmax(1), 0.01).random_searched == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_gives_the_exact_result_and_leaves_the_model_where_it_was(linear):
    summary = brinell.evaluate(linear, linear.data, eps=linear.eps).summary
    assert summary.adversarial.curve[0].robust == sum(linear.survivors)
    assert not linear.weight.is_cuda
    assert not summary.device.startswith("CPU")


class Sigmoid(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return lead(self.model(x)).sigmoid()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "pack",
    [
        torch.jit.trace,
        lambda model, x: nn.Sequential(torch.jit.trace(model, x)),
        lambda model, x: torch.jit.freeze(torch.jit.trace(model.eval(), x)),
        lambda model, x: torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("n")},)).module(),
        lambda model, _: lambda x: torch.cat([1 - model(x), model(x)], 1),
    ],
)
def test_a_saturated_sigmoid_in_any_packaging(pack):
    model = Linear(classes=2, scale=20)
    assert (
        brinell.attack(pack(Sigmoid(model), model.images), *model.data, model.eps).robust().tolist() == model.survivors
    )


def test_one_sigmoid_per_class_keeps_its_own_confidence(linear):
    summary = brinell.evaluate(lambda x: (linear(x) - 60).sigmoid(), linear.data, ood=linear.images, only="ood").summary
    assert (summary.clean.correct, summary.ood["unknown"].confident.count) == (40, 0)


@pytest.mark.parametrize(("weights", "pixels"), [(torch.float64, torch.float32), (torch.float32, torch.float64)])
def test_inputs_are_cast_for_a_model_inside_a_function(linear, weights, pixels):
    inner = copy.deepcopy(linear).to(weights)
    result = brinell.attack(lambda x: inner(x), linear.images.to(pixels), linear.labels, linear.eps)
    assert result.robust().tolist() == linear.survivors


@pytest.mark.filterwarnings("ignore")
def test_packed_weights_are_hashed(linear):
    def hashed():
        model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Flatten(), nn.Linear(192, 3)))
        return brinell.check(model, linear.data, allow_chance=True).model.sha256

    assert hashed() != hashed()
