import colorsys
import io
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, signal, stats

import brinell
from brinell.core.batch import to_bytes
from brinell.corruptions.blur import resolve_overwrites
from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.corruptions.presets import PRESETS
from brinell.corruptions.weather import stamped

GREY = torch.full((8, 3, 64, 48), 0.5)


def pictures(channels=3, side=32, count=2):
    return torch.randint(256, (count, channels, side, side + 3), generator=torch.Generator().manual_seed(0)) / 255


def dot(side=65):
    image = torch.zeros(1, 1, side, side)
    image[..., side // 2, side // 2] = 1
    return image


def change(images, kind, strength):
    return float((brinell.corrupt(images, kind, strength) - images).square().mean().sqrt())


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_shape_and_range_are_kept_and_a_seed_repeats(kind):
    for channels, side in [(1, 28), (3, 28), (1, 32), (3, 32), (1, 224), (3, 224)]:
        images, strength = pictures(channels, side, 1), CORRUPTIONS[kind].sweep(side)[-1]
        for setting in ({"strength": strength}, {"severity": 4}):
            corrupted = brinell.corrupt(images, kind, **setting, seed=3)
            assert (corrupted.shape, corrupted.dtype) == (images.shape, images.dtype)
            assert 0 <= corrupted.min() <= corrupted.max() <= 1
            assert torch.equal(corrupted, images) == (kind == "saturate" and channels == 1)
            assert torch.equal(corrupted, brinell.corrupt(images, kind, **setting, seed=3))
        assert torch.equal(brinell.corrupt(images, kind, 0), pictures(channels, side, 1))


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_extreme_strengths_sizes_and_pixels_give_valid_images(kind):
    low, high = CORRUPTIONS[kind].limits
    for images in (torch.zeros(2, 3, 1, 1), torch.ones(1, 1, 2, 9).double(), pictures(3, 5).mT):
        settings = [{"strength": strength} for strength in (low, 1e-9, min(high, 100))]
        for setting in [*settings, {"severity": 1}, {"severity": 5}]:
            corrupted = brinell.corrupt(images, kind, **setting)
            assert (corrupted.shape, corrupted.dtype) == (images.shape, images.dtype)
            assert 0 <= corrupted.min() <= corrupted.max() <= 1


@given(
    st.sampled_from(list(CORRUPTIONS)), st.integers(1, 70), st.integers(1, 70), st.floats(0, 1), st.integers(0, 2**70)
)
def test_any_size_and_strength_leaves_the_input_and_the_random_state_alone(kind, height, width, share, seed):
    images, state = pictures(3, 70)[:, :, :height, :width], torch.get_rng_state()
    corrupted = brinell.corrupt(images, kind, share * CORRUPTIONS[kind].end(min(height, width)), seed=seed)
    assert corrupted.shape == images.shape
    assert corrupted.isfinite().all()
    assert torch.equal(images, pictures(3, 70)[:, :, :height, :width])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_the_change_grows_from_nothing_with_the_strength(kind):
    images = torch.nn.functional.interpolate(pictures(3, 6), (96, 99), mode="bilinear")
    end = CORRUPTIONS[kind].end(96)
    tiny, middle, most = (change(images, kind, end * share) for share in (1e-4, 0.3, 1))
    assert tiny < middle < most
    assert tiny < 0.03


@pytest.mark.parametrize("kind", ["gaussian_noise", "rain", "fog", "frost", "glare", "tilt", "snow", "motion_blur"])
def test_each_image_and_each_seed_gets_its_own_draw(kind):
    images = pictures(3, 224, 1).expand(5, -1, -1, -1)
    both = torch.cat([brinell.corrupt(images, kind, severity=5, seed=seed) for seed in (0, 1)])
    assert len(both.sum((1, 2)).unique(dim=0)) == 10


@pytest.mark.parametrize("sigma", [0.5, 2.0, 20.0])
def test_blur_matches_scipy(sigma):
    expected = ndimage.gaussian_filter(pictures(3, 70).numpy(), (0, 0, sigma, sigma), mode="nearest")
    assert np.allclose(brinell.corrupt(pictures(3, 70), "gaussian_blur", sigma), expected, atol=1e-5)


@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_rain_streaks_match_a_convolution(density):
    draws, streaks = pictures(1, 20, 3), (pictures(1, 7, 3)[..., :7] - 0.5).clamp(min=0)
    drops = (draws < density) * (0.5 + draws * 1e4 % 0.5)
    expected = [signal.convolve(*pair, mode="valid") for pair in zip(drops.numpy(), streaks.numpy(), strict=True)]
    assert np.allclose(stamped(streaks, draws, density), expected, atol=1e-5)


def test_defocus_matches_scipy():
    offsets = np.arange(-3, 4)
    disc = (np.hypot(offsets, offsets[:, None]) <= 3) / 29
    expected = ndimage.convolve(pictures(3, 70).numpy(), disc[None, None], mode="nearest")
    assert np.allclose(brinell.corrupt(pictures(3, 70), "defocus_blur", severity=1), expected, atol=1e-5)


def test_a_point_becomes_a_disc_or_a_trail_of_the_stated_size():
    assert 1 / float(brinell.corrupt(dot(), "defocus_blur", 7.3).max()) == pytest.approx(np.pi * 7.3**2, rel=0.02)
    trail = brinell.corrupt(dot(), "motion_blur", 8)[0, 0].numpy()
    assert trail.sum() == pytest.approx(1)
    assert (trail * ((np.indices(trail.shape) - 32) ** 2).sum(0)).sum() ** 0.5 == pytest.approx(8, rel=0.06)


@given(st.lists(st.integers(0, 29), min_size=30, max_size=30))
def test_glass_moves_pixels_as_a_loop_over_them_would(neighbours):
    expected = list(range(30))
    for place in reversed(range(30)):
        expected[place] = expected[neighbours[place]]
    assert resolve_overwrites(np.array(neighbours)).tolist() == expected


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", ["jpeg", "jpeg_compression"])
def test_jpeg_is_what_a_saved_file_holds(kind, channels):
    file = io.BytesIO()
    Image.fromarray(to_bytes(pictures(channels)[1])).save(file, "JPEG", quality=30)
    assert np.array_equal(to_bytes(brinell.corrupt(pictures(channels), kind, 70)[1]), Image.open(file))


@pytest.mark.parametrize(
    ("kind", "down", "up"), [("pixelate", Image.BOX, Image.NEAREST), ("low_resolution", Image.BICUBIC, Image.BICUBIC)]
)
def test_lost_resolution_matches_pillow(kind, down, up):
    images = pictures(3, 33)[..., :31] / 2 + 0.25
    expected = Image.fromarray(images[1, 2].numpy()).resize((13, 13), down).resize((31, 33), up)
    assert np.allclose(brinell.corrupt(images, kind, 0.58)[1, 2], expected, atol=1e-5)


def test_low_resolution_matches_torch_on_a_larger_image():
    expected = pictures(3, 100)
    for size in ((70, 72), (100, 103)):
        expected = torch.nn.functional.interpolate(expected, size, mode="bicubic", antialias=True).clamp(0, 1)
    assert torch.allclose(brinell.corrupt(pictures(3, 100), "low_resolution", 0.3), expected, atol=1e-5)


@given(st.tuples(*[st.sampled_from([0, 0.2, 0.5, 0.9, 1])] * 3))
def test_colour_changes_match_colorsys(rgb):
    image = torch.tensor(rgb).float().view(1, 3, 1, 1)
    hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
    for kind, setting, hsv in [
        ("additive_brightness", {"strength": 0.3}, (hue, saturation, min(value + 0.3, 1))),
        ("saturate", {"strength": -0.7}, (hue, 0.3 * saturation, value)),
        ("saturate", {"severity": 5}, (hue, min(2.5 * saturation + 0.2, 1), value)),
    ]:
        found = brinell.corrupt(image, kind, **setting).flatten().tolist()
        assert found == pytest.approx(colorsys.hsv_to_rgb(*hsv), abs=1e-5)


def test_shot_noise_is_poisson():
    counts = (brinell.corrupt(GREY * 0.4, "shot_noise", 0.2) * 25).round().long().flatten().bincount(minlength=26)
    assert np.allclose(counts / counts.sum(), stats.poisson.pmf(np.arange(26), 5), atol=0.004)


def test_strengths_are_in_their_stated_units():
    assert brinell.corrupt(GREY, "brightness", -0.3).unique().tolist() == pytest.approx([0.35])
    assert change(GREY, "gaussian_noise", 0.1) == pytest.approx(0.1, rel=0.02)
    assert change(GREY, "speckle_noise", 0.1) == pytest.approx(0.05, rel=0.02)
    assert change(GREY, "shot_noise", 0.02) == pytest.approx(0.02 * 0.5**0.5, rel=0.02)
    values, counts = brinell.corrupt(GREY, "impulse_noise", 0.2).unique(return_counts=True)
    assert values.tolist() == [0, 0.5, 1]
    assert (counts / counts.sum()).tolist() == pytest.approx([0.1, 0.8, 0.1], abs=0.005)
    covered = (brinell.corrupt(GREY, "occlusion", 0.3) != 0.5).float().mean((1, 2, 3))
    assert covered.tolist() == pytest.approx([0.3] * 8, abs=0.01)
    washed = (brinell.corrupt(GREY[:, :1], "glare", 0.2) >= 0.75).float().mean((1, 2, 3))
    assert washed.tolist() == pytest.approx([0.2] * 8, abs=0.01)
    assert [float(end) for end in brinell.corrupt(GREY, "shadow", 0.6).aminmax()] == pytest.approx([0.2, 0.5])
    assert float(brinell.corrupt(pictures(), "contrast", 0.75).std() / pictures().std()) == pytest.approx(
        0.25, abs=0.01
    )
    ramp = torch.linspace(0, 1, 101).expand(8, 1, 101, 101)
    assert change(ramp, "elastic_transform", 2) * 100 * 2**0.5 == pytest.approx(2, rel=0.06)


def test_rotation_and_tilt_are_in_degrees():
    square = pictures()[..., :32]
    assert torch.allclose(brinell.corrupt(square, "rotation", 90), square.rot90(1, (2, 3)), atol=1e-4)
    patch = torch.nn.functional.pad(torch.ones(4, 1, 10, 10), (45,) * 4)
    # A small patch at the centre is foreshortened by the cosine.
    assert brinell.corrupt(patch, "tilt", 60).sum((1, 2, 3)).tolist() == pytest.approx([50] * 4, rel=0.04)


def test_severities_follow_the_image_size():
    assert len(PRESETS) == 19
    for side, sigma in ((32, 0.08), (224, 0.18)):
        images = pictures(3, side)
        by_severity = brinell.corrupt(images, "gaussian_noise", severity=3)
        assert torch.equal(by_severity, brinell.corrupt(images, "gaussian_noise", sigma))
    assert torch.equal(brinell.corrupt(GREY, "snow", 2), brinell.corrupt(GREY, "snow", severity=2))
    halfway = (brinell.corrupt(GREY, "snow", 2) + brinell.corrupt(GREY, "snow", 3)) / 2
    assert torch.allclose(brinell.corrupt(GREY, "snow", 2.5), halfway, atol=1e-6)
    assert torch.equal(brinell.corrupt(pictures(), "tilt", severity=5), brinell.corrupt(pictures(), "tilt", 60))


def test_a_chain_applies_a_share_of_each_range_in_order():
    expected = brinell.corrupt(brinell.corrupt(pictures(), "brightness", 0.15), "jpeg", 40)
    assert torch.equal(brinell.corrupt(pictures(), "brightness + JPEG:to=80", 0.5), expected)
    assert not torch.equal(brinell.corrupt(pictures(), "jpeg:to=80+brightness", 0.5), expected)


def test_an_own_function_is_seeded_clipped_and_kept_from_the_input(tmp_path):
    def grain(images, strength):
        return images.add_(strength * (torch.rand_like(images) + np.random.rand() + random.random()))  # noqa: NPY002

    images, state = pictures(), random.getstate()
    first, again, other = (brinell.corrupt(images, grain, 0.5, seed=seed) for seed in (1, 1, 2))
    assert (torch.equal(first, again), torch.equal(first, other), first.max()) == (True, False, 1)
    assert torch.equal(images, pictures())
    assert random.getstate() == state
    (file := tmp_path / "a+b.py").write_text("def dim(images, strength):\n    return images.numpy() * (1 - strength)")
    assert brinell.corrupt(GREY, f"{file}:dim+brightness", 0.5).unique().tolist() == pytest.approx([0.25 * 1.15])


@pytest.mark.parametrize(
    ("kind", "setting", "hint"),
    [
        ("fog?", {"strength": 1}, "did you mean fog"),
        ("tilt+", {"strength": 1}, "no corruption ''"),
        (3, {"strength": 1}, "give a name"),
        ("jpeg", {"strength": 101}, "0 to 99"),
        ("tilt+jpeg", {"strength": 30}, "0 to 1"),
        ("tilt:to=100", {"strength": 1}, "0 to 85"),
        ("tilt:to=far", {"strength": 1}, "give a number"),
        ("gaussian_blur", {"strength": -1}, "sigma in pixels"),
        ("occlusion", {"strength": np.nan}, "not nan"),
        ("fog", {"strength": "thick"}, "one number"),
        ("fog", {"strength": torch.ones(2)}, "one number"),
        ("fog", {"strength": 1, "seed": None}, "seed cannot be None"),
        ("fog", {}, "either"),
        ("fog", {"strength": 1, "severity": 1}, "either"),
        ("fog", {"severity": 2.5}, "1, 2, 3, 4 or 5"),
        ("missing.py:dim", {"strength": 1}, "does not exist"),
        (lambda images: images, {"strength": 1}, "and a strength"),
        (lambda images, _: images[..., 1:], {"strength": 1}, "keep the shape"),
        (lambda images, _: images * 255, {"strength": 1}, "divide them by 255"),
        (lambda images, _: images * np.nan, {"strength": 1}, "NaN"),
    ],
)
def test_bad_kinds_and_strengths_are_refused_with_the_fix(kind, setting, hint):
    with pytest.raises(brinell.InputError, match=hint):
        brinell.corrupt(pictures(), kind, **setting)


@pytest.mark.parametrize("images", [GREY * np.nan, GREY - 1, GREY.permute(0, 2, 3, 1), GREY[0]])
def test_bad_images_are_refused(images):
    with pytest.raises(brinell.InputError):
        brinell.corrupt(images, "fog", 1)
