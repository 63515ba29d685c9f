"""What evaluate --cases puts into a library."""

import math
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import brinell
from brinell.attacks.eight_bit import EightBit
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import NORMS
from brinell.core.search import Search
from brinell.store import library as library_module
from brinell.store.case_files import decode, encode, ends_first, pixel_hash
from brinell.store.case_records import Case, Origin
from brinell.store.library import open_library
from tests.libraries import QUICK, answer, change, fill, levels, manifest, retrained
from tests.linear import Linear

NATURAL = {"only": "natural", "corruptions": "gaussian_noise,brightness"}


@pytest.fixture
def library(tmp_path):
    return tmp_path / "library"


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 12, 9)])
def test_each_image_within_reach_gets_a_file_at_the_fewest_whole_levels(library, shape):
    model = Linear(shape=shape)
    summary = fill(model, library, eps=[level / 255 for level in range(1, 9)])
    exact = {f"#{at}": math.ceil(d * 255) for at, d in enumerate(model.distances.tolist()) if d <= 8 / 255}
    rows = manifest(library)
    assert {row["image"]: round(float(row["distance"]) * 255) for row in rows} == exact
    assert summary.cases.added == len(rows) == summary.adversarial.curve[-1].broken_8bit > 10
    for row in rows:
        assert change(library, row).abs().max() == float(row["distance"])
        assert torch.equal(levels(library, row["clean_file"])[0] / 255, model.images[int(row["image"][1:])])
        assert answer(model, library, row["file"]) == int(row["prediction"]) != int(row["label"])
        assert row["model_sha256"] == summary.model.sha256
        assert not Image.open(library / row["file"]).info
    by_distance = sorted(exact, key=lambda image: model.distances[int(image[1:])])
    assert (summary.cases.easiest[0].image, summary.cases.hardest[0].image) == (by_distance[0], by_distance[-1])
    assert next(row["extreme"] for row in rows if row["image"] == by_distance[-1]) == "hardest"


@pytest.mark.parametrize(("norm", "eps", "order"), [("linf", 0.03, math.inf), ("l2", 0.4, 2), ("l1", 3, 1)])
def test_distances_are_true_of_the_files_when_images_and_eps_lie_between_levels(linear, library, norm, eps, order):
    images = linear.images + (torch.rand(linear.images.shape, generator=torch.Generator().manual_seed(1)) - 0.5) / 255
    summary = fill(linear, library, (images, linear(images).argmax(1)), norm=norm, eps=eps)
    rows = manifest(library)
    assert len(rows) + summary.cases.not_as_file == summary.adversarial.curve[0].broken
    assert len(rows) > 3 * summary.cases.not_as_file
    for row in rows:
        assert float(change(library, row).norm(order)) == pytest.approx(float(row["distance"]), rel=1e-12)
        assert float(row["distance"]) <= eps + 1e-6
        assert answer(linear, library, row["clean_file"]) == int(row["label"]) != answer(linear, library, row["file"])


def test_an_attack_that_ends_at_an_eps_between_levels_still_gives_files(linear, library):
    fill(linear, library, attacks="pgd", eps=7.6 / 255)
    assert len(manifest(library)) == (linear.distances < 7 / 255).sum()


def rounded_away(gradients, access="white-box"):
    """One pixel has used all of eps, and the rest of the failure is in changes too small for a file."""
    weight = torch.tensor([0.0] + [1.0] * 15)

    def forward(images):
        return torch.stack([torch.full((len(images),), 4.0), (images.flatten(1) * 255 - 100) @ weight], 1)

    model = Model(forward, forward if gradients else None, 2, torch.device("cpu"), 8, access=access)
    image, goal = torch.full((1, 1, 4, 4), 100) / 255, Goal.untargeted(torch.tensor([0]), 2)
    search, row = Search(model, image, goal, NORMS["linf"], [1 / 255], 0), torch.tensor([0])
    search.query(row, image + torch.tensor([1, 0.6, 0.6, 0.6] + [0.3] * 12).view(image.shape) / 255)
    before = model.passes
    return EightBit(search, row), model.passes - before


@pytest.mark.parametrize("gradients", [True, False])
def test_a_failure_that_rounding_loses_is_found_again_on_the_grid(gradients):
    files, _ = rounded_away(gradients)
    assert files.distance.item() == pytest.approx(1 / 255, abs=1e-7)
    assert ((files.points * 255).round() - 100).flatten()[1:].sum() > 4


def test_an_outsider_spends_one_query_on_the_grid():
    files, queries = rounded_away(gradients=False, access="scores")
    assert (files.distance.item(), queries) == (math.inf, 1)


def test_each_image_keeps_its_mildest_bad_photo(linear, library):
    def darker(images, strength):
        return (images - strength * torch.linspace(0, 1, 8)).clamp(0, 1)

    summary = fill(linear, library, only="natural", corruptions=darker)
    (sweep,) = summary.natural.values()
    exact = {}
    for point in reversed(sweep.curve):
        wrong = linear(darker(linear.images, point.strength)).argmax(1) != linear.labels
        exact |= {f"#{at}": point.text for at in wrong.nonzero()[:, 0].tolist()}
    assert {row["image"]: row["strength"] for row in manifest(library)} == exact
    assert len(set(exact.values())) > 2
    assert all(answer(linear, library, row["file"]) != int(row["label"]) for row in manifest(library))


def test_severe_errors_are_kept_with_the_classes_that_they_aim_at(linear, library):
    fill(linear, library, costs={(0, 2): 5})
    severe = [row for row in manifest(library) if row["criterion"] == "read as 2"]
    assert severe
    assert all((row["label"], answer(linear, library, row["file"])) == ("0", 2) for row in severe)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_cases_change_no_other_result_and_hold_on_fresh_draws(library, noise):
    linear = Linear(count=16)

    def model(images):
        return linear(images + noise * torch.randn_like(images))

    options = QUICK | NATURAL | {"only": "adversarial,natural", "costs": {(0, 2): 5}}
    runs = [brinell.evaluate(model, linear.data, cases=cases, **options).summary for cases in (None, library)]
    without, kept = (run.model_dump(exclude={"cases", "seconds", "started"}) for run in runs)
    assert without == kept
    torch.manual_seed(5)
    assert len(manifest(library)) > 10
    for row in manifest(library):
        draws = model(levels(library, row["file"]).expand(400, -1, -1, -1) / 255).argmax(1)
        assert (draws != int(row["label"])).float().mean() > 0.5


@pytest.mark.parametrize(
    "options", [{"attacks": "pgd:steps=3"}, {"attacks": "pgd:restarts=1", "norm": "l2", "eps": 0.5}]
)
def test_the_same_failures_are_not_stored_twice_even_from_another_seed(linear, library, options):
    first, again = (fill(linear, library, seed=seed, **options).cases for seed in range(2))
    assert (again.added, again.duplicates, again.still_failing) == (0, first.added, first.added)
    assert len([*(library / "cases").iterdir()]) == first.added


def test_other_noise_of_the_same_strength_is_no_new_case(linear, library):
    runs = [fill(linear, library, only="natural", corruptions="gaussian_noise", seed=seed) for seed in range(4)]
    kinds = [(row["image"], row["strength"]) for row in manifest(library)]
    assert runs[-1].cases.duplicates
    assert len(set(kinds)) == len(kinds)


def test_the_limit_keeps_both_ends_and_reports_the_rest(linear, library, tmp_path):
    whole = fill(linear, tmp_path / "whole").cases
    limited = fill(linear, library, cases_limit=0.007, out=tmp_path / "run").cases
    assert 2 <= limited.added == whole.added - limited.over_limit < 6
    assert sum(file.stat().st_size for file in library.glob("*/*.png")) + 1000 * limited.added == limited.library_bytes
    assert limited.library_bytes <= 7000
    assert (limited.easiest[0], limited.hardest[0]) == (whole.easiest[0], whole.hardest[0])
    assert f"{limited.over_limit} because the limit of 0.007 MB" in (tmp_path / "run" / "report.html").read_text()
    with closing(sqlite3.connect(tmp_path / "run" / "run.sqlite")) as store:
        assert store.execute("SELECT count(*) FROM blobs WHERE name = 'case clean'").fetchone()[0] < whole.added
    assert not any(name.startswith("case") for name in brinell.open_run(tmp_path / "run")._run.blobs)


def test_the_limit_allows_for_what_another_run_adds_meanwhile(linear, library, monkeypatch):
    monkeypatch.setattr("brinell.evaluation.case_intake._AT_ONCE", 1)

    def add_others(stage, done, _total):
        if (stage, done) == ("saving cases", 1):
            fill(retrained(linear), library, cases_limit=0.01)

    assert fill(linear, library, cases_limit=0.01, on_progress=add_others).cases.library_bytes <= 10_000


def test_under_the_limit_no_kind_of_bad_photo_crowds_out_the_others(linear, library):
    kinds = {"gaussian_noise", "occlusion", "glare"}
    assert fill(linear, library, only="natural", corruptions=sorted(kinds), cases_limit=0.009).cases.over_limit
    assert {row["test"] for row in manifest(library)} == kinds


def test_a_repeated_run_gives_the_same_counts_and_fills_any_library(linear, library, tmp_path):
    fill(retrained(linear), library)
    first = fill(linear, library, out=tmp_path / "run").cases
    assert min(first.added, first.fixed) > 0
    brinell.replay(library, retrained(linear))
    assert fill(linear, library, out=tmp_path / "run").cases == first
    shutil.rmtree(library)
    for folder in (library, tmp_path / "elsewhere"):
        moved = fill(linear, folder, out=tmp_path / "run").cases
        assert (moved.added, moved.replayed) == (len(manifest(folder)), 0) == (first.added, 0)


def test_adding_cases_to_a_finished_run_is_refused_by_name(linear, library, tmp_path):
    fill(linear, None, out=tmp_path / "run")
    with pytest.raises(brinell.InputError, match="use of --cases"):
        fill(linear, library, out=tmp_path / "run")
    assert not library.exists()


def test_a_run_stopped_while_saving_resumes_to_the_same_library(linear, library, tmp_path, monkeypatch):
    unbroken, write, written = fill(linear, tmp_path / "unbroken").cases, library_module.replace_file, []

    def until_full(file, content):
        written.append(file)
        if len(written) > 9:
            raise OSError("No space left on device")
        write(file, content)

    with monkeypatch.context() as patch:
        patch.setattr(library_module, "replace_file", until_full)
        with pytest.raises(OSError, match="No space"):
            fill(linear, library, out=tmp_path / "run")
    with pytest.raises(brinell.InputError, match="not finished"):
        brinell.open_run(tmp_path / "run")
    resumed = fill(linear, library, out=tmp_path / "run").cases
    assert resumed.model_dump(exclude={"library"}) == unbroken.model_dump(exclude={"library"})
    assert manifest(library) == manifest(tmp_path / "unbroken")


def test_writers_that_start_together_lose_nothing_and_store_nothing_twice(library):
    origin, gate = Origin(model="m", sha256="0", shape=(1, 2, 2), classes=("a", "b"), date=""), threading.Barrier(4)
    clean = torch.zeros(2, 2).byte().numpy()

    def write(first):
        gate.wait()
        with open_library(library, create=True) as opened:
            visit = opened.visit(str(first), origin)
            for pixels in (clean + level for level in range(first, first + 20)):
                facts = {"test": "t", "norm": "l2", "distance": 1, "label": 0, "prediction": 1, "image": "x"}
                case = Case(id=pixel_hash(pixels), clean=pixel_hash(clean), **facts)
                with opened.locked():
                    if not opened.entry(case.id):
                        opened.add(visit, case, encode(pixels), encode(clean))

    writers = [threading.Thread(target=write, args=[first]) for first in (1, 11, 21, 31)]
    for step in (threading.Thread.start, threading.Thread.join):
        for writer in writers:
            step(writer)
    with open_library(library) as opened:
        assert sorted(opened.read(entry.case.file, origin.shape)[0, 0] for entry in opened.entries()) == [*range(1, 51)]


def test_names_stay_text_and_name_no_file(linear, library, tmp_path):
    names = ("=1+1", "../../<b>x", 'a,"b')
    fill(linear, library, classes=names, out=tmp_path / "run")
    assert {row["label"] for row in manifest(library)} == {"'=1+1", *names[1:]}
    assert all(len(file.stem) == 32 for file in tmp_path.rglob("*.png"))
    assert "<b>x" not in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize("name", ["photo.png", "manifest.sqlite"])
def test_a_folder_that_is_no_library_is_refused_before_any_work(linear, library, tmp_path, name):
    library.mkdir()
    (library / name).write_text("someone's own file")
    with pytest.raises(brinell.InputError, match=r"other than a case library|is damaged"):
        fill(linear, library, out=tmp_path / "run")
    assert [(file.name, file.read_text()) for file in library.iterdir()] == [(name, "someone's own file")]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("out", ["", "runs/v1"])
def test_a_run_inside_its_new_library_is_refused_before_any_work(linear, library, out):
    with pytest.raises(brinell.InputError, match="a folder of its own"):
        fill(linear, library, out=library / out)
    assert not library.exists()


def test_a_library_may_lie_inside_its_run(linear, tmp_path):
    first, again = (fill(linear, tmp_path / "cases", out=tmp_path, limit=8).cases for _ in range(2))
    assert first.added == again.added == len(manifest(tmp_path / "cases")) > 0


def test_a_run_mends_a_damaged_file_that_it_finds_again_and_names_one_that_it_does_not(linear, library):
    fill(linear, library)
    file = manifest(library)[0]["file"]
    (library / file).write_bytes(b"")
    other = fill(retrained(linear), library)
    assert (other.status, other.cases.damaged, other.cases.first_damaged) == ("inconclusive", 1, [file])
    assert fill(linear, library).cases.damaged == 0


def test_a_file_that_reads_back_wrong_is_not_entered(linear, library, monkeypatch):
    monkeypatch.setattr(library_module, "replace_file", lambda file, content: file.write_bytes(content[:60]))
    with pytest.raises(OSError, match="did not read back"):
        fill(linear, library)
    with open_library(library) as opened:
        assert not opened.entries()


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([(), (3,)]), st.integers(0, 99))
def test_a_picture_survives_its_file(height, width, channels, seed):
    pixels = (
        torch.randint(256, (height, width, *channels), generator=torch.Generator().manual_seed(seed)).byte().numpy()
    )
    assert (decode(encode(pixels)) == pixels).all()


@given(st.integers(0, 30), st.integers(0, 30))
def test_any_limit_leaves_out_the_middle(count, kept):
    left_out = sorted(ends_first(range(count))[kept:])
    assert left_out == [*range((kept + 1) // 2, count - kept // 2)]
