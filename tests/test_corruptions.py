import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import brinell
from brinell.core.batch import to_bytes
from brinell.corruptions.catalogue import CORRUPTIONS


def pictures(channels=3, side=32):
    return torch.randint(256, (2, channels, side, side + 3), generator=torch.Generator().manual_seed(0)) / 255


@given(
    st.sampled_from(list(CORRUPTIONS)), st.sampled_from([1, 3]), st.sampled_from([4, 28, 32, 224]), st.integers(0, 99)
)
def test_shape_and_range_are_kept_and_a_seed_repeats(kind, channels, side, seed):
    images, strength = pictures(channels, side), CORRUPTIONS[kind].sweep(side)[-1]
    corrupted = brinell.corrupt(images, kind, strength, seed=seed)
    assert corrupted.shape == images.shape
    assert 0 <= corrupted.min() <= corrupted.max() <= 1
    assert not torch.equal(corrupted, images)
    assert torch.equal(corrupted, brinell.corrupt(images, kind, strength, seed=seed))
    assert torch.equal(brinell.corrupt(images, kind, 0), pictures(channels, side))


@pytest.mark.parametrize("sigma", [0.5, 2.0, 20.0])
def test_blur_matches_scipy(sigma):
    expected = ndimage.gaussian_filter(pictures().numpy(), (0, 0, sigma, sigma), mode="nearest")
    assert np.allclose(brinell.corrupt(pictures(), "gaussian_blur", sigma), expected, atol=1e-5)


def test_jpeg_is_what_a_saved_file_holds():
    file = io.BytesIO()
    Image.fromarray(to_bytes(pictures()[0])).save(file, "JPEG", quality=30)
    assert np.array_equal(to_bytes(brinell.corrupt(pictures(), "jpeg", 70)[0]), Image.open(file))


def test_strengths_are_in_their_stated_units():
    grey = torch.full((8, 3, 64, 48), 0.5)
    assert brinell.corrupt(grey, "brightness", -0.3).unique().tolist() == pytest.approx([0.35])
    assert float(brinell.corrupt(grey, "gaussian_noise", 0.1).std()) == pytest.approx(0.1, rel=0.02)
    covered = (brinell.corrupt(grey, "occlusion", 0.3) != 0.5).float().mean((1, 2, 3))
    assert covered.tolist() == pytest.approx([0.3] * 8, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "strength"), [("fog?", 1), ("jpeg", 101), ("gaussian_blur", -1), ("occlusion", np.nan)]
)
def test_unknown_kinds_and_strengths_are_refused(kind, strength):
    with pytest.raises(brinell.InputError):
        brinell.corrupt(pictures(), kind, strength)
