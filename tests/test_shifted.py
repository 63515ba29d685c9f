import pytest

import brinell
from tests.linear import Linear


def test_the_tests_are_repeated_on_a_shifted_set_and_shown_side_by_side(tmp_path):
    model = Linear()
    dim = model.images * 0.9, model.labels
    options = {"eps": model.eps, "effort": "quick", "corruptions": "jpeg"}
    run, alone = (
        brinell.evaluate(model, model.data, shifted=dim, out=tmp_path, **options),
        brinell.evaluate(model, dim, allow_chance=True, **options),
    )
    shifted = run.summary.shifted
    assert shifted.clean.correct == int((model(dim[0]).argmax(1) == model.labels).sum()) < run.summary.clean.correct
    assert (shifted.adversarial.curve, shifted.natural) == (alone.summary.adversarial.curve, alone.summary.natural)
    assert brinell.open_run(tmp_path).summary == run.summary
    assert 'id="side-by-side"' in (tmp_path / "report.html").read_text()
    assert (tmp_path / "shifted" / "report.html").is_file()
    with pytest.raises(brinell.InputError, match="shifted set that differs in its data"):
        brinell.evaluate(
            model, model.data, shifted=(model.images * 0.8, model.labels), out=tmp_path, floor=0.5, **options
        )
    assert brinell.open_run(tmp_path).summary == run.summary


def test_a_shifted_folder_that_lacks_a_class_follows_the_test_sets_classes(linear, save_folders):
    names = ["a", "b", "c"]
    test = save_folders(linear, names)
    keep = linear.labels > 0
    linear.images, linear.labels = linear.images[keep], linear.labels[keep]
    summary = brinell.evaluate(linear, test, shifted=save_folders(linear, names, "other"), only="ood").summary
    assert summary.shifted.clean.correct == summary.shifted.clean.total == int(keep.sum())


def test_shifted_arrays_are_resized_only_with_size_and_photos_always(linear, save_folders):
    test, names = linear.data, ["a", "b", "c"]
    linear.images = linear.images.repeat_interleave(2, 2).repeat_interleave(2, 3)
    larger = linear.images, linear.labels
    for call in (brinell.check, brinell.evaluate):
        with pytest.raises(brinell.InputError, match=r"is 16x16 colour but .* 8x8 colour.*--size"):
            call(linear, test, shifted=larger, only=[])
    for options in ({"shifted": larger, "size": "8x8"}, {"shifted": save_folders(linear, names), "classes": names}):
        assert brinell.evaluate(linear, test, only=[], **options).summary.shifted.clean.total == len(linear.labels)


def test_a_bad_shifted_set_is_refused_before_anything_is_written(linear, tmp_path):
    with pytest.raises(brinell.InputError, match="nowhere"):
        brinell.evaluate(linear, linear.data, shifted=tmp_path / "nowhere", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
