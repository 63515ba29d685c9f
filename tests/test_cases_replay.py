"""brinell replay"""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch

import brinell
from brinell.store.library import open_library
from tests.libraries import answer, fill, levels, manifest, other_weights, retrained
from tests.linear import Linear
from tests.serving import FAST, Server

NAMES = ("cat", "dog", "fox")


@pytest.fixture
def library(linear, tmp_path):
    fill(linear, tmp_path / "library", classes=NAMES)
    return tmp_path / "library"


def replay(library, model, **options):
    return brinell.replay(library, model, effort="quick", **options).summary


def statuses(summary):
    return {case.file: case.status for case in summary.cases}


def fools(model, library):
    return {row["file"]: NAMES[answer(model, library, row["file"])] != row["label"] for row in manifest(library)}


def half_mended(linear):
    return other_weights(linear, -0.5 * linear.weight.detach())


def change_manifest(library, statement):
    with closing(sqlite3.connect(library / "manifest.sqlite")) as connection, connection:
        connection.execute(statement)


def test_a_case_fails_again_only_after_a_model_has_fixed_it(linear, library, cli, save_factory):
    fails = fools(half_mended(linear), library)
    assert 2 < sum(fails.values()) < len(fails) - 2
    expected = [
        (linear, 0, dict.fromkeys(fails, "still failing")),
        (half_mended(linear), 0, {file: "still failing" if fails[file] else "fixed" for file in fails}),
        *[(linear, 1, {file: "still failing" if fails[file] else "failing again" for file in fails})] * 2,
    ]
    for model, status, marks in expected:
        assert cli("replay", library, *save_factory(model), "--effort", "quick")[0] == status
        result = json.loads((library / "last-replay" / "replay.json").read_text())
        assert {case["file"]: case["status"] for case in result["cases"]} == marks
        assert {row["file"]: row["last_replay"] for row in manifest(library)} == marks
    assert fill(linear, library, classes=NAMES).cases.regressed == result["regressed"] == [*fails.values()].count(False)


def test_a_retrained_model_that_is_easier_to_break_is_never_shown_as_better(linear, library, cli, save_factory):
    model = retrained(linear)
    status, printed, _ = cli("replay", library, *save_factory(model), "--out", library.parent / "result")
    result = json.loads((library.parent / "result" / "replay.json").read_text())
    count, exact = len(result["cases"]), model.distances
    assert (status, result["fixed"]) == (0, count)
    assert result["afresh"]["broken"] == result["afresh"]["broken_though_fixed"] == result["afresh"]["closer"] == count
    for case in result["cases"]:
        assert case["afresh_distance"] == pytest.approx(float(exact[int(case["image"][1:])]), rel=0.05)
    assert "does not show a more robust model" in printed
    assert f"at least {count} of {count} (100%)" in printed


def test_the_fresh_attack_breaks_exactly_the_images_within_each_eps(linear, tmp_path):
    fill(linear, tmp_path, eps="2/255,8/255")
    model = half_mended(linear)
    cases = replay(tmp_path, model).cases
    exact = [bool(model.distances[int(case.image[1:])] <= case.eps) for case in cases]
    assert [case.afresh == "broken" for case in cases] == exact
    assert len({*exact}) == len({case.eps for case in cases}) == 2


def test_a_model_without_gradients_is_attacked_from_the_old_perturbation(linear, library):
    summary = replay(library, linear, access="labels", queries=3)
    assert summary.afresh.broken == summary.still_failing == len(summary.cases)


def test_each_case_keeps_its_norm_and_criterion(linear, tmp_path):
    fill(linear, tmp_path, classes=NAMES, target="fox", norm="l2", eps=0.5)
    fill(linear, tmp_path, classes=NAMES, criterion="confidence", confidence=0.99, eps=2 / 255)
    assert replay(tmp_path, linear).fixed == 0
    model = half_mended(linear)
    cases = replay(tmp_path, model).cases
    for case in cases:
        chances = dict(zip(NAMES, model(levels(tmp_path, case.file) / 255).softmax(1)[0].tolist(), strict=True))
        fails = max(chances, key=chances.get) == "fox" if case.norm == "l2" else chances[case.label] < 0.99
        assert case.status == ("still failing" if fails else "fixed")
        assert (case.afresh_distance or 0) <= case.eps + 1e-6
    assert len({(case.criterion, case.status) for case in cases}) == 4


def test_classes_in_another_order_are_matched_by_name_or_refused(linear, tmp_path):
    fill(linear, tmp_path, classes=NAMES, eps=0.1)

    def turned(images):
        return linear(images)[:, [2, 0, 1]]

    summary = replay(tmp_path, turned, classes=("Fox", "Cat", "Dog"))
    assert all(case.prediction.lower() == case.old_prediction for case in summary.cases)
    assert summary.still_failing == len(summary.cases)
    with pytest.raises(brinell.InputError, match="list the classes in its order"):
        replay(tmp_path, turned)
    with pytest.raises(brinell.InputError, match="do not suit"):
        fill(turned, tmp_path, (linear.images, (linear.labels + 1) % 3))
    with pytest.raises(brinell.InputError, match=r"does not name \('fox'\)"):
        replay(tmp_path, linear, classes=("cat", "dog", "wolf"))


def test_another_input_size_is_refused(library):
    larger = Linear(shape=(3, 9, 9))
    for attempt in (lambda: replay(library, larger, size=9), lambda: fill(larger, library)):
        with pytest.raises(brinell.InputError, match="are 3x8x8 and this model is run on 3x9x9"):
            attempt()


def test_damaged_files_are_named_and_never_scored(linear, library, cli, save_factory, tmp_path):
    rows = manifest(library)
    files = [rows[0]["file"], rows[1]["clean_file"], rows[2]["file"], rows[3]["file"]]
    (library / files[0]).unlink()
    (library / files[1]).write_bytes((library / files[1]).read_bytes()[:70])
    shutil.copy(library / rows[2]["clean_file"], library / files[2])
    (library / files[3]).rename(tmp_path / "outside.png")
    (library / files[3]).symlink_to(tmp_path / "outside.png")
    summary = replay(library, linear)
    assert (summary.first_damaged, summary.fixed, summary.still_failing) == (sorted(files), 0, len(rows) - 4)
    assert summary.afresh.attacked == len(rows) - 4
    assert cli("replay", library, *save_factory(linear))[0] == 3
    assert cli("replay", library, *save_factory(linear), "--forget-damaged")[0] == 0
    assert len(manifest(library)) == len([*(library / "clean").iterdir()]) == len(rows) - 4
    assert (tmp_path / "outside.png").exists()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE cases SET json = json_set(json, '$.id', '../../outside')", "is damaged"),
        ("UPDATE cases SET json = json_set(json, '$.label', 3)", "is damaged"),
        ("DELETE FROM runs", "is damaged"),
        ("PRAGMA user_version = 2", "has format 2"),
        ("PRAGMA application_id = 1", "not the manifest of a case library"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(linear, library, statement, message):
    change_manifest(library, statement)
    with pytest.raises(brinell.InputError, match=message):
        replay(library, linear)


def test_a_missing_or_empty_library_is_refused_and_not_created(linear, tmp_path):
    with pytest.raises(brinell.InputError, match="holds no case library"):
        replay(tmp_path / "typo", linear)
    assert not (tmp_path / "typo").exists()
    fill(linear, tmp_path, eps=1e-6)
    with pytest.raises(brinell.InputError, match="no cases yet"):
        replay(tmp_path, linear)


def test_read_only_leaves_no_trace_and_evaluates_settings_file_serves(linear, library, tmp_path):
    (tmp_path / "brinell.toml").write_text('eps = "2/255"\nclasses = ["cat", "dog", "fox"]\nread_only = true\n')
    before = {file: file.read_bytes() for file in library.rglob("*.*")}
    assert replay(library, retrained(linear), config=tmp_path / "brinell.toml").fixed
    assert {file: file.read_bytes() for file in library.rglob("*.*")} == before
    assert replay(library, linear).regressed == 0


def test_a_random_model_does_not_regress_by_luck(linear, tmp_path):
    class Noisy(torch.nn.Sequential):
        def forward(self, images):
            return super().forward(images) + 3 * torch.randn(len(images), 3)

    fill(linear, tmp_path, limit=12)
    summaries = [replay(tmp_path, Noisy(linear), seed=seed, access="scores", queries=200) for seed in range(3)]
    assert statuses(summaries[0]) != statuses(summaries[1])
    assert [summary.regressed for summary in summaries] == [0, 0, 0]


def test_a_url_gets_the_verdicts_of_the_model_behind_it(linear, library):
    model = half_mended(linear)
    with Server(model, binary=True) as server:
        summary = replay(library, server.v2, queries=30, **FAST)
        assert server.images < 40 * len(summary.cases)
    assert {case.file: case.status != "fixed" for case in summary.cases} == fools(model, library)
    assert summary.afresh.broken >= summary.still_failing


def test_a_replay_announces_its_queries_and_keeps_within_them_or_is_refused(linear, library, cli):
    options = "--rate-limit", "none", "--budget", 3000
    # No attack ends early on this one.
    with Server(other_weights(linear, -linear.weight.detach()), binary=True) as server:
        status, _, notice = cli("replay", library, server.v2, *options, "--queries", 1000)
        assert (status, "pass --budget" in notice, server.images < 100) == (2, True, True)
        before = server.images
        status, _, notice = cli("replay", library, server.v2, *options)
        most = int(re.search(r"at most ([\d,]+) queries", notice)[1].replace(",", ""))
        assert status == 0
        assert most / 2 < server.images - before <= most <= 3000


def test_a_stopped_replay_pays_only_for_the_rest_unless_the_model_has_changed(linear, library, tmp_path):
    def stop(stage, done, total):
        if stage == "attacking afresh" and done == total:
            raise KeyboardInterrupt

    def sent(folder, **options):
        before = server.images
        summary = replay(library, server.v2, out=tmp_path / folder, read_only=True, queries=20, **FAST, **options)
        return server.images - before, summary.cases

    with Server(half_mended(linear), binary=True) as server:
        whole, cases = sent("whole")
        assert sent("whole") == (whole, cases)
        for folder in ("same", "changed"):
            with pytest.raises(KeyboardInterrupt):
                sent(folder, on_progress=stop)
        rest, resumed = sent("same")
        assert (resumed, rest < whole / 3) == (cases, True)
        server.model = retrained(linear)
        assert sent("changed") == sent("new")


def test_the_check_of_a_library_is_not_planned_as_a_second_run(linear, library):
    options = {"only": "natural", "corruptions": "brightness", "limit": 2, "classes": NAMES, "budget": 200}
    with Server(linear, binary=True) as server:
        assert fill(server.v2, library, linear.data, **options, **FAST).cases.still_failing


def test_a_library_of_format_1_opens_whole(tmp_path):
    """Its model answers with the brightest of red, green and blue."""
    stored = Path(__file__).parent / "stored" / "cases-format-1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.sql"))
    with closing(sqlite3.connect(tmp_path / "manifest.sqlite")) as connection:
        connection.executescript((stored / "manifest.sql").read_text())
    old = manifest(stored)
    with open_library(tmp_path) as opened:
        assert [entry.status for entry in opened.entries()] == [row["last_replay"] for row in old]
    summary = replay(tmp_path, lambda images: 10 * images.mean((2, 3)), classes=("red", "green", "blue"))
    assert [case.status == "failing again" for case in summary.cases] == [row["last_replay"] == "fixed" for row in old]
    assert (summary.damaged, summary.fixed, bool(summary.regressed), bool(summary.still_failing)) == (0, 0, True, True)
    assert [row | {"last_replay": ""} for row in manifest(tmp_path)] == [row | {"last_replay": ""} for row in old]
