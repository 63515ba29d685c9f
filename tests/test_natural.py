import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import brinell
from brinell.analysis.natural.knee import find_knee, knee_range
from brinell.core.model import Model
from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.corruptions.presets import PRESETS
from brinell.evaluation.natural_stage import Verdicts
from brinell.report.natural import wording

# Image i is class 0 until its level falls by (i + 0.5) / 100.
LEVELS = (0.505 + torch.arange(20) / 100).view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
DATA = LEVELS, [0] * 20


def bright(images):
    level = 1000 * (images.mean((1, 2, 3)) - 0.5)
    return torch.stack([level, torch.zeros_like(level)], 1)


def dim(images, strength):
    return images - strength


dim.strengths, dim.unit, dim.title = [0.1, 0.02, 0.3], "levels <i>", "Dusk <b>"


def evaluate(model=bright, data=DATA, **options):
    return brinell.evaluate(model, data, only="natural", allow_chance=True, **options).summary


def test_the_default_run_has_ten_kinds_and_all_has_the_rest():
    summary = evaluate()
    assert " ".join(summary.natural) == (
        "brightness gaussian_blur occlusion jpeg gaussian_noise rain fog glare tilt low_resolution"
    )
    assert summary.corruption_error is None
    assert any("--corruptions all" in gap for gap in summary.not_tested)
    summary = evaluate(corruptions="all")
    assert {*PRESETS, "shadow", "rotation", "jpeg_recompression"} < summary.natural.keys() == CORRUPTIONS.keys()
    assert not any("--corruptions all" in gap for gap in summary.not_tested)


def test_an_own_kind_has_its_exact_curve_floor_and_absurd_predictions():
    summary = evaluate(corruptions=dim, floor=0.8)
    sweep = summary.natural["dim"]
    assert [(point.text, point.correct) for point in sweep.curve] == [
        ("none", 20),
        ("0.02", 18),
        ("0.1", 10),
        ("0.3", 0),
    ]
    assert sweep.below_floor["up"].model_dump() == {"strength": 0.1, "last_above": 0.02, "certain": True}
    assert (summary.absurd.images.count, summary.absurd.images.total) == (2, 20)
    found = [(flip.position, flip.confidence, flip.change) for flip in summary.absurd.examples]
    assert np.allclose(found, [(0, 1 / (1 + np.exp(-15)), 0.02), (1, 1 / (1 + np.exp(-5)), 0.02)], atol=1e-5)
    assert "from 100% to 0% (20 to 0 of 20)" in wording.sentences(summary)[0]
    assert "2 of 20 right answers" in wording.sentences(summary)[1]
    assert len(wording.next_steps(summary)) == 2


def test_an_unsure_flip_or_a_large_change_is_not_absurd():
    assert evaluate(corruptions=dim, confidence=0.999).absurd.images.count == 1
    assert evaluate(corruptions=lambda images, strength: images - strength).absurd.images.count == 0
    assert evaluate(data=(LEVELS, [1] * 20), corruptions=dim).absurd is None


def test_the_floor_is_found_in_each_direction():
    sweep = evaluate(corruptions="brightness", floor=0.7).natural["brightness"]
    assert (sweep.below_floor["down"].strength, sweep.below_floor["up"]) == (-0.2, None)
    sweep = evaluate(data=(LEVELS, [1] + [0] * 19), corruptions="brightness", floor=1).natural["brightness"]
    assert wording.floor_text(sweep) == "already when clean"


def test_chains_ranges_and_names_read_well():
    fog = lambda images, _: images  # noqa: E731
    fog.__name__ = "fog"
    kinds = ["tilt+glare+jpeg:to=70", "blur:to=3", "fog", fog, lambda x, _: x, lambda x, _: x / 2]
    sweeps = evaluate(corruptions=kinds).natural
    assert list(sweeps) == ["tilt+glare+jpeg", "gaussian_blur", "fog", "own_fog", "lambda", "lambda 2"]
    assert [sweep.curve[-1].text for sweep in sweeps.values()][:4] == ["100%", "3 px", "thickness 3", "1"]
    assert "Tilt 60°; Glare 50%; JPEG quality 30" in sweeps["tilt+glare+jpeg"].unit


def test_the_page_escapes_users_text_and_can_leave_out_the_pictures(cli, tmp_path):
    evaluate(corruptions=dim, classes=["<u>day", "night"], floor=0.8, severities=True, out=tmp_path)

    def section(page="report.html"):
        return (tmp_path / page).read_text().split('<section id="natural"')[1].split("</section>")[0]

    assert section().count("<img") == 4 + 2 * 2
    assert "Dusk &lt;b&gt;" in section()
    assert not any(text in section() for text in ("Dusk <b>", "levels <i>", "<u>"))
    assert cli("report", tmp_path, "--no-pictures")[0] == 0
    assert "<img" not in section("report-no-pictures.html")
    assert "Read as" in section("report-no-pictures.html")


def test_a_run_does_not_resume_with_an_edited_function_and_a_check_finds_a_broken_one(tmp_path):
    file, out = tmp_path / "own.py", tmp_path / "run"
    file.write_text("def dim(images, strength):\n    return images - strength\n")
    first = evaluate(corruptions=f"{file}:dim", out=out)
    assert evaluate(corruptions=f"{file}:dim", out=out).natural == first.natural
    file.write_text("def dim(images, strength):\n    return images[0] - strength\n")
    with pytest.raises(brinell.InputError, match="keep the shape"):
        brinell.check(bright, DATA, corruptions=f"{file}:dim")
    file.write_text("def dim(images, strength):\n    return images - strength / 2\n")
    with pytest.raises(brinell.InputError, match="natural sweeps"):
        evaluate(corruptions=f"{file}:dim", out=out)


def test_severity_errors_match_a_plain_loop(convnet):
    model, images, labels = convnet
    found = evaluate(model, (images, labels), corruptions="jpeg", severities=True).corruption_error
    assert (found.standard, found.against_alexnet, list(found.kinds)) == ("CIFAR-10-C", None, list(PRESETS))
    for kind in ("contrast", "defocus_blur", "jpeg_compression", "saturate"):
        answers = [model(brinell.corrupt(images, kind, severity=severity)).argmax(1) for severity in range(1, 6)]
        assert found.kinds[kind].errors == pytest.approx([float((row != labels).float().mean()) for row in answers])
    assert found.mean_error == pytest.approx(np.mean([kind.errors for kind in found.kinds.values()][:15]))
    assert found.interval[0] < found.mean_error < found.interval[1]


def test_a_model_like_imagenets_is_compared_with_alexnet():
    model = lambda images: nn.functional.pad(1 + images.mean((1, 2, 3))[:, None], (0, 999))  # noqa: E731
    data = torch.full((2, 3, 224, 224), 0.5), [0, 1]
    found = evaluate(model, data, corruptions="contrast", severities=True).corruption_error
    assert (found.standard, found.mean_error, found.kinds["spatter"].against_alexnet) == ("ImageNet-C", 0.5, None)
    assert found.kinds["fog"].against_alexnet == pytest.approx(0.5 / 0.8193)
    assert found.against_alexnet == pytest.approx(np.mean([k.against_alexnet for k in found.kinds.values()][:15]))


def test_the_model_is_not_asked_about_the_same_image_twice():
    model = Model(bright, None, 2, torch.device("cpu"), 64)
    verdicts = Verdicts(model, torch.cat([LEVELS, torch.zeros(5, 3, 8, 8)]), 0)
    verdicts.of(CORRUPTIONS["brightness"].at(-0.1, 8))
    assert model.passes == 25 + 20
    verdicts.of(CORRUPTIONS["gaussian_noise"].at(0.04, 8))
    verdicts.of(CORRUPTIONS["gaussian_noise"].at_severity(1, 8))
    assert model.passes == 25 + 20 + 25


def table(counts, images=100):
    return np.arange(images)[:, None] < np.array(counts)


def test_a_steep_last_step_does_not_hide_the_loss_before_it():
    assert find_knee([0, 20, 50, 75, 85, 90, 95], table([90, 82, 72, 55, 49, 42, 25])) == 50


def test_the_knees_range_narrows_with_more_images():
    shares = np.array([0.9, 0.9, 0.8, 0.5, 0.3])
    few, many = (knee_range(range(5), table(shares * images, images), 0) for images in (40, 4000))
    assert (few.earliest, few.latest) in [(1, 3), (1, 2)]
    assert (many.earliest, many.latest, many.found) == (2, 2, 1)
    assert knee_range(range(3), table([90, 90, 90]), 0).model_dump() == {"earliest": None, "latest": None, "found": 0}


@settings(max_examples=10)
@given(st.lists(st.integers(0, 60), min_size=4, max_size=4))
def test_the_share_of_resamples_with_a_knee_matches_a_plain_bootstrap(counts):
    right, dice = table(counts, 60), np.random.default_rng(1)
    plain = np.mean([find_knee(range(4), dice.choice(right, 60)) is not None for _ in range(200)])
    assert knee_range(range(4), right, 0).found == pytest.approx(plain, abs=0.15)


def test_a_fall_on_few_images_is_not_called_the_absence_of_a_knee():
    sweeps = evaluate(data=(LEVELS[:3], [0] * 3), corruptions=[dim, "blur"]).natural
    assert [*map(wording.knee_text, sweeps.values())] == ["too few images", "none in range"]


def test_no_range_that_was_given_is_dropped(linear):
    kinds = "gaussian_blur:to=3,default,brightness:to=-0.5,brightness:to=0.5,occlusion:to=0.02"
    sweeps = brinell.evaluate(linear, linear.data, only="natural", corruptions=kinds).summary.natural
    assert sweeps["gaussian_blur"].curve[-1].strength == 3
    assert (sweeps["brightness"].curve[0].strength, sweeps["brightness 2"].curve[-1].strength) == (-0.5, 0.5)
    assert len({point.text for point in sweeps["occlusion"].curve}) == 7


def test_an_edited_constant_does_not_resume(linear, tmp_path):
    def run(gain):
        file = tmp_path / f"own{gain}.py"
        file.write_text(f"G = {gain}\ndef lift(s):\n    return G * s\ndef dark(x, s):\n    return x - lift(s)\n")
        brinell.evaluate(linear, linear.data, only="natural", corruptions=f"{file}:dark", out=tmp_path / "run")

    run(0)
    with pytest.raises(brinell.InputError, match="differs in its"):
        run(1)
