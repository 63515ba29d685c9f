import copy
import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torchvision.transforms.functional import to_pil_image, to_tensor

import brinell
from benchmarks.subjects import Counted
from brinell.config import make_config
from brinell.models.isolation import isolated, seed_model
from brinell.models.load import load_network
from brinell.models.prepare import prepare
from tests.linear import Linear

pytestmark = pytest.mark.filterwarnings("ignore")

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.4])


def prepared(model, images, **options):
    config = make_config({"device": "cpu", **options})
    network = load_network(model, config)
    with isolated(network) as modules:
        return prepare(network, modules, images, config)


def gradient(forward, images):
    points = images.clone().requires_grad_()
    logits = forward(points)
    return logits.detach(), torch.autograd.grad((logits[:, 0] - logits[:, 1]).sum(), points)[0]


def agreement(forward, other, images):
    first, second = (gradient(one, images)[1].flatten() for one in (forward, other))
    return functional.cosine_similarity(first, second, 0, eps=1e-30)


def assert_bridged(blocked, sound, images, words="", least=0.99):
    """Flagged, with the deployed logits and the sound model's gradient, also at another batch size."""
    model = prepared(blocked, images).model
    assert words in model.blocker
    for batch in (images[:7], images[7:8]):
        assert torch.allclose(gradient(model.stand_in, batch)[0], model.logits(batch), atol=1e-4)
    assert agreement(model.stand_in, sound, images[:7]) > least
    return model


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def custom(backward, forward=lambda x: (x * 255).round() / 255):
    methods = {"forward": staticmethod(lambda _, x: forward(x)), "backward": staticmethod(lambda _, g: backward(g))}
    return type("Quantise", (torch.autograd.Function,), methods).apply


def rounded(x):
    return (x * 255).round() / 255


def filled_in(x):
    result = torch.zeros_like(x)
    for row, image in enumerate(x):
        result[row] = rounded(image)
    return result


def rounded_through_views(x):
    x = x * 255
    for channel in range(3):
        x[:, channel].round_()
    return x / 255


def set_by_mask(x):
    x[x > 0.5] = 1
    x[x <= 0.5] = 0
    return x


def jpeg(x):
    def one(image):
        file = io.BytesIO()
        to_pil_image(image).save(file, "JPEG", quality=90, subsampling=0)
        return to_tensor(Image.open(file))

    return torch.stack([one(image) for image in x])


def outside(x):
    return torch.from_numpy(np.round(x.detach().numpy() * 255) / 255)


KEEPING_LEVELS = {
    "round": (rounded, "rounding step (round)"),
    "floor": (lambda x: torch.floor(x * 255 + 0.5) / 255, "floor"),
    "ceil": (lambda x: (x * 255 - 0.5).ceil() / 255, "ceil"),
    "trunc in place": (lambda x: x.mul_(255).add_(0.5).trunc_().div_(255), "trunc"),
    "floor division": (lambda x: (x * 510 + 1) // 2 / 255, "rounding"),
    "rounding mode": (lambda x: torch.div(x * 510 + 1, 2, rounding_mode="floor") / 255, "rounding"),
    "remainder": (lambda x: (x + 0.5 / 255) - (x + 0.5 / 255) % (1 / 255), "rounding"),
    "uint8": (lambda x: (x * 255 + 0.5).to(torch.uint8).mT.float().mT / 255, "cast"),
    "table": (lambda x: torch.linspace(0, 1, 256)[(x * 255 + 0.5).long()], "cast"),
    "quantised": (lambda x: torch.quantize_per_tensor(x, 1 / 255, 0, torch.quint8).dequantize(), "rounding"),
    "views": (rounded_through_views, "round"),
    "loop": (filled_in, "round"),
    "detach": (torch.Tensor.detach, "detach"),
    "data": (lambda x: x.data, "data"),
    "tensor": (lambda x: torch.tensor(x), "cut"),
    "no_grad": (torch.no_grad()(lambda x: x * 1), "switched off"),
    "inference": (torch.inference_mode()(lambda x: x * torch.ones(1)), "switched off"),
    "numpy": (outside, "NumPy"),
    "numpy without detach": (lambda x: torch.as_tensor(np.asarray(x).copy()), "NumPy"),
    "list": (lambda x: torch.tensor(x.tolist()), "outside torch"),
    "zero backward": (custom(torch.zeros_like), "Quantise"),
    "no backward": (custom(lambda _: None), "Quantise"),
    "raising backward": (custom(lambda _: 1 / 0), "Quantise"),
    "numpy in a function": (custom(torch.zeros_like, outside), "NumPy"),
}
CHANGING = {
    "bits": lambda x: ((x * 255).byte() >> 4 << 4) / 255,
    "bit mask": lambda x: ((x * 255).int() & 0xF0) / 255,
    "buckets": lambda x: torch.bucketize(x, torch.linspace(0, 1, 17)) / 16,
    "threshold": lambda x: (x > 0.5).float(),
    "where": lambda x: torch.where(x < 0.5, 0.3, 0.7),
    "sign": lambda x: (x - 0.5).sign() / 4 + 0.5,
    "mask": set_by_mask,
    "jpeg": jpeg,
    "sine": lambda x: x + 0.01 * torch.sin(1000 * x),
    "soft stairs": lambda x: sum(torch.sigmoid(2000 * (x - level / 16)) for level in range(16)) / 16,
}


@pytest.mark.parametrize("name", KEEPING_LEVELS)
def test_a_blocker_is_named_and_gives_way_to_the_bare_gradient(linear, name):
    step, words = KEEPING_LEVELS[name]
    model = assert_bridged(lambda x: linear(step(x)), linear, linear.images, words)
    between_levels = linear.images + 0.4 / 255
    assert torch.allclose(model.bare(between_levels), linear(between_levels), atol=0.05)


@pytest.mark.parametrize("name", ["round", "uint8", "detach", "numpy", "raising backward"])
def test_the_exact_robust_accuracy_behind_a_blocker(linear, name):
    blocked = Counted(nn.Sequential(Step(KEEPING_LEVELS[name][0]), linear))
    result = brinell.attack(blocked, *linear.data, 2 / 255)
    assert result.robust().tolist() == (linear.distances > 2 / 255).tolist()
    assert 0 < result.robust().sum() < 40


@pytest.mark.parametrize("name", CHANGING)
def test_a_step_that_changes_the_images_is_crossed(linear, name):
    assert_bridged(lambda x: linear(CHANGING[name](x)), linear, linear.images, least=0.85)


def test_a_median_filter_is_crossed(convnet):
    net, images, _ = convnet
    images = functional.interpolate(images[:, :, :3, :3], 8, mode="bilinear")
    median = lambda x: torch.from_numpy(ndimage.median_filter(x.numpy(), (1, 1, 3, 3)))  # noqa: E731
    assert_bridged(lambda x: net(median(x)), lambda x: net(x + (median(x.detach()) - x).detach()), images, "NumPy")


def test_scale_layout_colour_order_and_normalisation_outside_torch(linear):
    def blocked(x):
        pixels = np.stack([np.uint8(image.numpy().transpose(1, 2, 0) * 255 + 0.5) for image in x])
        return linear(torch.from_numpy((pixels[..., ::-1] / np.float32(255) - MEAN) / STD).permute(0, 3, 1, 2))

    def sound(x):
        return linear((x.flip(1) - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None])

    model = assert_bridged(blocked, sound, linear.images, "NumPy", least=0.999)
    assert torch.allclose(model.bare(linear.images), sound(linear.images), atol=0.2)


@pytest.mark.parametrize("side", [6, 16])
def test_a_resize_outside_torch(side):
    net, images = Linear(shape=(3, side, side)), Linear().images
    resize = lambda x: torch.stack([to_tensor(to_pil_image(one).resize((side, side), 2)) for one in x])  # noqa: E731
    sound = lambda x: net(functional.interpolate(x, side, mode="bilinear", antialias=True))  # noqa: E731
    assert_bridged(lambda x: net(resize(x)), sound, images, "Pillow")


def test_a_network_called_image_by_image(linear):
    assert_bridged(lambda x: torch.cat([linear(outside(image)[None]) for image in x]), linear, linear.images)


@pytest.mark.parametrize("switch", [torch.no_grad, torch.inference_mode])
def test_a_whole_forward_with_gradients_off_keeps_the_fast_copy(convnet, switch):
    net, images, _ = convnet
    blocked = switch()(lambda x: net(x))
    assert_bridged(blocked, net, images, "switched off")
    assert prepared(blocked, images).model.source.endswith("rearranged for speed")


@pytest.mark.parametrize("name", ["round", "uint8", "detach", "numpy", "zero backward", "table"])
def test_a_blocker_in_the_middle(convnet, name):
    net, images, _ = convnet
    step = KEEPING_LEVELS[name][0]
    blocked = nn.Sequential(net[:3], Step(lambda h: step(h.clamp(0, 8) / 8) * 8), net[3:])
    assert assert_bridged(blocked, net, images, least=0.9).bare is None


@pytest.mark.parametrize("last", [lambda z: z.round(decimals=2), lambda z: z.numpy(), lambda z: z.detach().softmax(1)])
def test_a_blocker_after_the_last_layer(linear, last):
    assert_bridged(lambda x: last(linear(x)), linear, linear.images)


@pytest.mark.parametrize("step", [rounded, outside, torch.Tensor.detach])
def test_a_weak_side_path_does_not_hide_the_blocked_main_one(linear, step):
    decoy = Linear(seed=1, scale=1e-3)
    model = assert_bridged(lambda x: decoy(x) + linear(step(x)), linear, linear.images)
    assert agreement(model.plain, decoy, linear.images) > 0.99


def test_a_mask_keeps_its_gradient_beside_a_blocker(convnet):
    net, images, _ = convnet
    blocked = nn.Sequential(Step(rounded), net[:2], Step(lambda h: h * (h > 0)), net[3:])
    assert_bridged(blocked, net, images)


@pytest.mark.parametrize("noise", [torch.randn_like, lambda x: torch.tensor(np.random.randn(*x.shape)).float()])  # noqa: NPY002
def test_a_random_model_is_compared_under_one_seed(linear, noise):
    model = prepared(lambda x: linear(rounded(x + 0.1 * noise(x))), linear.images).model
    assert agreement(model.stand_in, linear, linear.images) > 0.99
    seed_model(model.device, 1)
    deployed = model.draw(linear.images)
    seed_model(model.device, 1)
    assert torch.allclose(gradient(model.stand_in, linear.images)[0], deployed, atol=1e-4)


PACKINGS = {
    "traced": torch.jit.trace,
    "frozen": lambda model, x: torch.jit.freeze(torch.jit.trace(model.eval(), x)),
    "exported": lambda model, x: torch.export.export(
        model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    ).module(),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("name", ["round", "uint8"])
def test_a_blocker_in_any_packaging(convnet, packing, name):
    net, images, _ = convnet
    net[2].inplace = True
    assert_bridged(PACKINGS[packing](nn.Sequential(Step(KEEPING_LEVELS[name][0]), net), images), net, images)


def test_numpy_in_front_of_torchscript(convnet):
    net, images, _ = convnet
    scripted = torch.jit.script(nn.Sequential(net, nn.Softmax(1)))
    assert_bridged(lambda x: scripted(outside(x)), net, images, "NumPy")


HARMLESS = {
    "nothing": lambda x: x,
    "a detached maximum": lambda x: x - x.amax((1, 2, 3), keepdim=True).detach() + 0.75,
    "shape arithmetic": lambda x: x[:, :, : int(torch.tensor(x.shape[2] + 0.2).round())],
    "a blur": lambda x: functional.avg_pool2d(x, 3, 1, 1),
}
SUSPECT = {
    "its own estimator": lambda x: x + (rounded(x) - x).detach(),
    "its own estimator round NumPy": lambda x: x + (outside(x) - x).detach(),
    "its own backward": custom(lambda g: g),
    "a square root": lambda x: x.sqrt(),
    "a mask": lambda x: x * (x > 0.3) + 0.3 * (x <= 0.3),
    "a look at the pixels": lambda x: x * float(x.detach().numpy().max() <= 1),
    "a detached half": lambda x: (x + x.detach()) / 2,
}


@pytest.mark.parametrize("name", HARMLESS | SUSPECT)
def test_a_sound_model_is_not_flagged(convnet, name):
    net, images, _ = convnet
    step = (HARMLESS | SUSPECT)[name]
    model = prepared(nn.Sequential(Step(step), net), images).model
    assert (model.blocker, model.bare) == (None, None)
    assert name in SUSPECT or model.passes == prepared(net, images).model.passes


@pytest.mark.parametrize("step", [rounded, jpeg, KEEPING_LEVELS["raising backward"][0], SUSPECT["a mask"]])
def test_passes_agree_with_an_outside_count(convnet, step):
    net, images, _ = convnet
    counted = Counted(nn.Sequential(Step(step), net))
    model = prepared(counted, images).model
    assert model.passes == counted.passes
    model.stand_in = model.bare or model.stand_in
    model.gradients(images, lambda logits, _: logits[:, 0])
    assert model.passes == counted.passes


def test_a_detour_is_on_offer_where_the_front_is_not_straight(linear):
    model = prepared(lambda x: linear(x**3), linear.images).model
    (detour,) = model.detours.values()
    assert model.blocker is None
    assert torch.allclose(gradient(detour, linear.images)[0], model.logits(linear.images))
    assert agreement(detour, linear, linear.images) > 0.99 > agreement(model.stand_in, linear, linear.images)
    assert not prepared(linear, linear.images).model.detours


def test_another_mode_can_wrap_the_bridge(convnet):
    class NoRelu(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return args[0] if func is functional.relu else func(*args, **(kwargs or {}))

    net, images, _ = convnet
    model = prepared(nn.Sequential(Step(outside), net), images).model
    with NoRelu():
        assert agreement(model.stand_in, net, images) > 0.99


def test_the_callers_model_is_left_alone(convnet):
    net, images, labels = convnet
    before = copy.deepcopy(net.state_dict())
    brinell.attack(nn.Sequential(Step(outside), net), images[:8], labels[:8], 0.01)
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    assert all(weight.grad is None for weight in net.parameters())


@pytest.mark.parametrize("function", [lambda x: 1 - x.mul_(-1).add_(1), lambda x: x.numpy().astype(float)])
def test_a_preprocessing_function_is_the_identity_in_the_backward_pass(linear, function):
    images = linear.images.clone()
    model = prepared(linear, images, preprocess=function).model
    assert "preprocessing function" in model.blocker
    assert agreement(model.stand_in, linear, images) > 0.9999
    assert torch.equal(images, linear.images)


def test_a_preprocessing_function_from_a_file_runs_before_mean_and_std(linear, tmp_path):
    (tmp_path / "steps.py").write_text("def coarse(x):\n    return (x * 4).round() / 4\n")
    model = prepared(linear, linear.images, preprocess=f"{tmp_path}/steps.py:coarse", mean=0.4, std=0.2).model
    images = linear.images
    assert "steps.py:coarse" in model.blocker
    for forward in (model.deployed, model.stand_in):
        assert torch.allclose(forward(images), linear(((images * 4).round() / 4 - 0.4) / 0.2))
    assert torch.allclose(model.bare(images), linear((images - 0.4) / 0.2))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x[:, :, :4], "turned shape"),
        (lambda x: (x * 255).byte(), "returned values from"),
        (lambda x: x * torch.nan, "nan"),
        (lambda x: None, "returned a NoneType"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        ("jpeg", "give file.py:function"),
        ("missing.py:jpeg", "does not exist"),
    ],
)
def test_a_faulty_preprocessing_function_is_explained(linear, function, words):
    with pytest.raises(brinell.InputError, match=words):
        prepared(linear, linear.images, preprocess=function)
