"""Test images that also occur in training."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

import brinell
from benchmarks.unknown import CHANGES, changed, overlap
from brinell.report.unknown import wording


def scenes(count, seed, channels=3, side=32):
    coarse = torch.rand(count, channels, 5, 5, generator=torch.Generator().manual_seed(seed))
    return (functional.interpolate(coarse, side, mode="bilinear") * 200 + 10).byte().permute(0, 2, 3, 1).numpy()


def pairs(found):
    return {(seen.position, seen.training_position, seen.exact) for seen in found.images}


@settings(max_examples=12)
@given(st.sampled_from([*CHANGES]), st.sampled_from([1, 3]), st.sampled_from([28, 64]), st.integers(0, 100))
def test_copies_are_found_and_nothing_else(change, channels, side, seed):
    test, others = scenes(20, seed, channels, side), scenes(30, seed + 1, channels, side)
    train = np.concatenate([others, changed(test[3:5], CHANGES[change]), test[7:8]])
    assert pairs(overlap(test, train)) == {(3, 30, False), (4, 31, False), (7, 32, True)}


def test_the_closest_copy_of_any_shard_is_listed_for_each_twin():
    test, train = scenes(6, 0), scenes(600, 1)
    test[5] = train[599] = test[2]
    train[0] = changed(test[2:3], CHANGES["JPEG 75"])[0]
    found = overlap(test, train)
    assert pairs(found) == {(2, 599, True), (5, 599, True)}
    assert (found.seen.count, found.exact, found.clean_without.total) == (2, 2, 4)


def test_forms_that_share_a_template_are_not_copies():
    forms = scenes(1, 0).repeat(80, 0)
    forms[:, 12:18, 4:28] += np.random.default_rng(0).integers(25, size=(80, 6, 24, 1), dtype=np.uint8)
    assert pairs(overlap(forms[:40], forms[39:])) == {(39, 0, True)}


def test_flat_images_match_only_exactly_and_colours_count():
    flat = np.arange(100, 106, dtype=np.uint8).reshape(6, 1, 1, 1) * np.ones((1, 32, 32, 3), np.uint8)
    assert pairs(overlap(flat[:3], flat[2:])) == {(2, 0, True)}
    light = scenes(4, 0, channels=1)
    assert not overlap(light * np.uint8([1, 0, 0]), light * np.uint8([0, 1, 0])).images


def test_files_of_any_size_are_searched_when_the_ood_test_is_left_out(linear, tmp_path):
    test = scenes(12, 0)
    (tmp_path / "train").mkdir()
    Image.fromarray(test[1]).save(tmp_path / "train" / "same.png")
    Image.fromarray(test[2]).resize((90, 70)).save(tmp_path / "train" / "<b>.jpg")

    def model(images):
        return linear(images[:, :, ::4, ::4])

    labels = model(torch.tensor(test).permute(0, 3, 1, 2) / 255).argmax(1)
    run = brinell.evaluate(model, (test, labels), train=tmp_path / "train", only=[], out=tmp_path / "run")
    summary = run.summary
    assert [(seen.image, seen.training_image, seen.exact) for seen in summary.train_overlap.images] == [
        ("#1", "same.png", True),
        ("#2", "<b>.jpg", False),
    ]
    assert (summary.ood, summary.ood_detection) == ({}, None)
    assert any(caution.startswith("2 of 12 test images also occur in training") for caution in summary.cautions)
    assert "(2)" in wording.next_steps(summary)[0]
    page, shared = (run.write_report(pictures=shown).read_text() for shown in (True, False))
    assert ("&lt;b&gt;.jpg" in page, page.count("data:image/png"), shared.count("data:image/png")) == (True, 2, 0)


def test_bad_training_data_is_refused(linear):
    for train, message in ((linear.images, "no labels"), ((linear.images, [7] * 40), "labels that the model lacks")):
        with pytest.raises(brinell.InputError, match=message):
            brinell.evaluate(linear, linear.data, train=train, only="ood")
