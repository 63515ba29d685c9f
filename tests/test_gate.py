import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

import brinell
from brinell.config import make_config
from tests.linear import Linear
from tests.versions import Mistaken, brittle, shaken

MODEL = Linear(count=64)
EPS = 2 / 255
ROBUST = int((MODEL.distances > EPS).sum())
COSTS = {(0, 1): 5, ("*", "*"): 1}
FULL = {"eps": "1/255,2/255", "corruptions": "gaussian_noise,brightness", "costs": COSTS, "effort": "quick"}
QUICK = {"eps": EPS, "only": "adversarial", "effort": "quick"}


def run(model=MODEL, data=MODEL.data, **options):
    return brinell.evaluate(model, data, allow_chance=True, **options)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return run(out=tmp_path_factory.mktemp("gate") / "released", **FULL)


@pytest.fixture
def stored(released, tmp_path):
    return shutil.copytree(released.folder, tmp_path / "run")


@pytest.fixture
def standard(stored):
    """The quick search is exact on a linear model."""
    edit_header(stored, {"attack": {"effort": "standard"}})
    return stored


def junit(folder):
    """Each test case's outcome, once the totals are seen to agree with them."""
    (suite,) = ElementTree.parse(folder / "junit.xml").getroot()
    cases = {case.get("name"): case[0].tag for case in suite.iter("testcase")}
    totals = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert totals == [len(cases), *map([*cases.values()].count, ("failure", "error", "skipped"))]
    return cases


def test_without_limits_there_is_no_gate_and_the_files_say_so(released):
    assert released.gate is None
    assert junit(released.folder) == {"The run is conclusive": "system-out", "Gate": "skipped"}
    assert "No gate was set" in (released.folder / "summary.md").read_text()


def test_every_file_for_people_gives_the_context_and_the_severe_errors(released):
    summary, severe = released.summary, released.summary.errors.attack[1].severe.count
    facts = [summary.model.sha256[:12], summary.data.sha256[:12], "in L-inf", "1/255, 2/255", "steps", "Untargeted"]
    for name in ("report.html", "summary.md", "junit.xml"):
        text = (released.folder / name).read_text()
        assert [fact for fact in facts if fact not in text] == []
    row = f"| attack success {(64 - ROBUST) / 64:.1%} | {severe} |"
    assert row in (released.folder / "summary.md").read_text()


def test_a_limit_passes_at_the_exact_figure_and_fails_one_image_beyond(released, standard):
    margin = (MODEL.images.flatten(1) @ (MODEL.weight[0] - MODEL.weight[1]) + MODEL.bias[0] - MODEL.bias[1]).detach()
    severe = released.summary.errors.attack[1].severe.count
    assert 0 < severe <= ((MODEL.labels == 0) & (margin <= EPS * (MODEL.weight[0] - MODEL.weight[1]).abs().sum())).sum()
    accepted = released.summary.ood["generated noise"].confident.count
    limits = {
        "min_robust_accuracy": ("2/255", ROBUST, +1),
        "max_attack_success": (EPS, 64 - ROBUST, -1),
        "max_severe_errors": ("2/255", severe, -1),
        "max_ood_acceptance": ("generated_noise", accepted, -1),
    }
    for option, (place, count, step) in limits.items():
        gates = [brinell.open_run(standard, **{option: {place: n / 64}}).gate for n in (count, count + step)]
        assert [(gate.status, gate.checks[1].value) for gate in gates] == [
            ("passed", count / 64),
            ("failed", count / 64),
        ]


@pytest.mark.parametrize(
    ("weak", "reason"),
    [
        ({"attack": {"effort": "quick"}}, "a quick screen"),
        ({"attack": {"method": "fgsm", "single_step": ["fgsm"]}}, "a single step"),
        ({"access": "scores", "queries": 999}, "only 999 queries"),
    ],
)
def test_a_weak_attack_can_fail_a_check_but_never_pass_one(standard, weak, reason):
    edit_header(standard, weak)
    limits = {"min_robust_accuracy": [0, 1], "max_attack_success": [1, 0], "max_severe_errors": {EPS: [1, 0]}}
    checks = brinell.open_run(standard, min_clean_accuracy=1, **limits).gate.checks
    assert [check.status for check in checks[1:]] == ["passed", *["inconclusive", "failed"] * 3]
    assert all(reason in check.message for check in checks[2::2])
    (against_as_weak,) = brinell.open_run(standard, baseline=standard).gate.reasons
    assert re.search(f"robustness to attack. But .*{reason}", against_as_weak)


def test_labels_are_not_taken_for_less_confidence_on_unknown_inputs(tmp_path):
    gate = run(baseline=run(out=tmp_path, only="ood"), only="ood", access="labels").gate
    assert (gate.status, {change.group for change in gate.baseline.changes}) == ("inconclusive", {"clean"})


def test_a_knee_must_not_come_before_its_limit():
    def cliff(images, strength):
        return images if strength < 0.5 else images * 0 + 0.5

    def gate(kind, limit):
        return run(only="natural", corruptions=[cliff, "brightness:to=-0.01"], min_knee={kind: limit}).gate

    knee = gate("Cliff", 0.1).checks[1].value
    assert 0.1 < knee < 0.5
    assert [gate("cliff", limit).status for limit in (knee, knee + 0.001)] == ["passed", "failed"]
    assert gate("brightness", -0.01).passed


def test_what_too_few_right_images_cannot_show_is_inconclusive():
    few = run(limit=4, only="natural", corruptions="gaussian_noise:to=1", min_knee="gaussian_noise=1")
    none = run(data=(MODEL.images, (MODEL.labels + 1) % 3), max_attack_success=1, **QUICK)
    assert (few.gate.status, none.gate.status) == ("inconclusive", "inconclusive")


def test_a_limit_reads_the_same_as_flag_key_and_keyword(tmp_path):
    (tmp_path / "brinell.toml").write_text('min-robust-accuracy = {"1/255" = 0.57, "2/255" = "40%"}')
    ways = [["1/255=57%", "2/255=0.4"], "1/255=0.57, 2/255=.4", {"1/255": 0.57, "2/255": 0.4}]
    configs = [make_config({}, tmp_path / "brinell.toml"), *(make_config({"min_robust_accuracy": way}) for way in ways)]
    assert {config.min_robust_accuracy for config in configs} == {(("1/255", 0.57), ("2/255", 0.4))}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_clean_accuracy": 90}, "such as 0.45 or 45%"),
        ({"max_attack_success": "2/255=nan"}, "such as 0.45 or 45%"),
        ({"max_attack_success": "8=0.5"}, "did you mean 8/255"),
        ({"min_robust_accuracy": "3/255=0.5"}, "eps 3/255, which the run does not search"),
        ({"min_robust_accuracy": 0.5, "only": "natural"}, "needs a run that attacks"),
        ({"min_knee": 1.5}, "needs a kind"),
        ({"min_knee": "fog=0.1", "only": "ood"}, "needs a run with bad photos"),
        ({"min_knee": "gausian_blur=1"}, "did you mean gaussian_blur"),
        ({"min_knee": "brightness=0.9"}, "outside that sweep"),
        ({"max_severe_errors": 0.01}, "add --costs"),
        ({"max_ood_acceptance": 0.1, "only": "natural"}, "needs a run with unknown inputs"),
        ({"max_ood_acceptance": 0.1, "access": "labels"}, "label alone"),
        ({"max_ood_acceptance": "cats=0.1"}, "names 'cats'"),
        ({"max_regressed_cases": 0}, "--cases DIR"),
        ({"baseline": "nowhere"}, "--baseline nowhere: .* holds no run"),
    ],
)
def test_a_limit_on_what_is_not_measured_is_refused_before_the_run(tmp_path, options, message):
    with pytest.raises(brinell.InputError, match=message):
        run(out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_baseline_with_another_threat_or_other_images_is_refused(released, tmp_path):
    with pytest.raises(brinell.InputError, match="differ in their eps"):
        run(out=tmp_path / "run", baseline=released, **FULL | {"eps": "3/255"})
    assert not (tmp_path / "run").exists()
    with pytest.raises(brinell.InputError, match="differ in their images"):
        run(data=(MODEL.images.flip(3), MODEL.labels), baseline=released, only="ood", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_regression_fails_the_gate_also_after_the_baseline_has_gone(cli, stored, tmp_path):
    gate = run(brittle(MODEL, 2), out=tmp_path / "new", baseline=stored, seed=1, **FULL).gate
    assert gate.baseline.changes == brinell.compare(stored, tmp_path / "new").pairs[0].changes
    shutil.rmtree(stored)
    files = {name: (tmp_path / "new" / name).read_bytes() for name in ("summary.json", "junit.xml", "summary.md")}
    status, output, _ = cli("report", tmp_path / "new")
    assert (status, "The gate failed." in output) == (1, True)
    assert files == {name: (tmp_path / "new" / name).read_bytes() for name in files}
    cases = junit(tmp_path / "new")
    assert cases["No worse than the baseline: robustness to attack"] == "failure"
    assert cases["No worse than the baseline: clean accuracy"] == "system-out"
    assert cli("report", tmp_path / "new", "--baseline", stored)[0] == 2


def test_an_unchanged_model_passes_with_another_seed(released):
    assert run(baseline=released.folder, seed=3, **FULL | {"effort": "standard"}).gate.passed


def edit_header(folder, change):
    with closing(sqlite3.connect(folder / "run.sqlite")) as connection, connection:
        connection.execute("UPDATE header SET json = json_patch(json, ?)", [json.dumps(change)])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"attacks": "fgsm"}, "did not include auto"),
        ({"only": "adversarial"}, "left out bad photos; it left out unknown inputs"),
        ({"only": "natural,ood", "costs": None}, "left out attacks; it left out the costs"),
    ],
)
def test_a_run_that_tested_less_than_its_baseline_cannot_pass(released, options, reason):
    gate = run(baseline=released, **FULL | options).gate
    assert gate.status == "inconclusive"
    assert reason in gate.reasons[0]


@pytest.mark.parametrize(
    ("weak", "strong", "reason"),
    [
        ({"attack": {"effort": "quick"}}, {}, "effort was quick, not standard"),
        ({"model": {"has_gradients": False}}, {}, "had no gradients"),
        ({}, {"surrogates": [{"name": "twin", "sha256": "0"}]}, "lacked the surrogate twin"),
    ],
)
def test_a_weaker_search_cannot_pass_and_a_stronger_one_can(standard, tmp_path, weak, strong, reason):
    other = shutil.copytree(standard, tmp_path / "other")
    edit_header(standard, weak)
    edit_header(other, strong)
    gate = brinell.open_run(standard, baseline=other).gate
    assert (gate.status, reason in gate.reasons[0]) == ("inconclusive", True)
    assert brinell.open_run(other, baseline=standard).gate.passed


def test_less_access_or_fewer_queries_cannot_pass(tmp_path):
    options = QUICK | {"limit": 16, "baseline": tmp_path}
    run(out=tmp_path, queries=60, **options | {"baseline": None})
    fewer, outside = run(queries=40, **options).gate, run(access="scores", queries=60, **options).gate
    assert (fewer.status, outside.status) == ("inconclusive", "inconclusive")
    assert "queries per image" in fewer.reasons[0]
    assert "access was scores, not white-box" in outside.reasons[0]
    assert [change.images for change in fewer.baseline.changes if change.group == "black-box"] == [16, 16]


def test_certificates_are_compared_and_cannot_be_left_out(tmp_path):
    old = run(out=tmp_path, certify=True, **QUICK)
    worse = run(brittle(MODEL, 2), baseline=old, certify=True, **QUICK).gate.baseline.worse
    assert [change.old for change in worse if change.group == "certified"] == [ROBUST / 64]
    assert "left out the certificates" in run(baseline=old, **QUICK).gate.reasons[0]


@pytest.mark.parametrize("shards", ["TRUE", "position >= 32"])
def test_certificates_that_an_obstacle_took_away_are_a_worsening(tmp_path, shards):
    old = run(out=tmp_path / "old", certify=True, **QUICK)
    new = shutil.copytree(old.folder, tmp_path / "new")
    with closing(sqlite3.connect(new / "run.sqlite")) as connection, connection:
        connection.execute(f"DELETE FROM measures WHERE name LIKE '%proved%' AND {shards}")
        connection.execute("UPDATE pieces SET details = ? WHERE stage = 'certify'", ['{"obstacle": "it rounds"}'])
    gate = brinell.open_run(new, baseline=old).gate
    (change,) = gate.baseline.worse
    assert (gate.status, change.group, change.old, change.new) == ("failed", "certified", ROBUST / 64, 0)


def test_a_weaker_search_can_still_fail(released):
    assert run(brittle(MODEL, 2), baseline=released, **FULL, attacks="fgsm").gate.status == "failed"


def test_nothing_passes_on_an_inconclusive_run_or_against_one(cli, released, stored):
    edit_header(stored, {"model": {"unstable": True}})
    assert cli("report", stored, "--min-clean-accuracy", 0.5)[0] == 3
    assert junit(stored) == {"The run is conclusive": "error", "Clean accuracy": "system-out"}
    assert brinell.open_run(released.folder, baseline=stored).gate.status == "inconclusive"


def test_a_pass_does_not_outlive_a_command_that_does_not_finish(cli, stored):
    assert cli("report", stored, "--min-clean-accuracy", 0.5)[0] == 0
    edit_header(stored, {"pieces": 999})
    assert cli("report", stored, "--min-clean-accuracy", 0.5)[0] == 2
    assert junit(stored) == {"The run is conclusive": "error"}
    assert "did not finish" in (stored / "summary.md").read_text()
    assert not (stored / "summary.json").exists()


def test_neither_page_keeps_an_earlier_pass(stored):
    for limit, pictures in ((1, False), (0, True)):
        brinell.open_run(stored, max_ood_acceptance=limit).write_report(pictures=pictures)
        assert ["The gate passed" in page.read_text() for page in stored.glob("*.html")] == [bool(limit)] * 2


def test_a_pass_does_not_outlive_a_refused_run_of_another_model(stored):
    brinell.open_run(stored, min_clean_accuracy=0.5).write_report()
    with pytest.raises(brinell.InputError, match="differs in its model"):
        run(shaken(MODEL), out=stored, min_clean_accuracy=0.5, **FULL)
    assert junit(stored) == {"The run is conclusive": "error"}


def test_the_shifted_set_is_held_against_the_baselines(tmp_path):
    first, second = ((MODEL.images[part], MODEL.labels[part]) for part in (slice(40), slice(40, 64)))
    options = {"data": first, "only": "natural", "corruptions": "brightness"}
    old = run(out=tmp_path, shifted=second, **options)
    new = run(Mistaken(MODEL, range(40, 55)), baseline=old, shifted=second, min_clean_accuracy=1, **options)
    assert [check.name for check in new.gate.checks if check.status != "passed"] == [
        "No worse than the baseline: the shifted set"
    ]
    assert "left out the shifted set" in run(baseline=old, **options).gate.reasons[0]
    with pytest.raises(brinell.InputError, match=r"the shifted set of the baseline .* their images"):
        run(baseline=old, shifted=(second[0].flip(3), second[1]), out=tmp_path / "refused", **options)
    assert not (tmp_path / "refused").exists()


def test_a_case_that_fails_again_counts_against_its_limit(tmp_path):
    models = brittle(MODEL, 3), MODEL, brittle(MODEL, 3.01)
    *before, last = (run(model, cases=tmp_path, max_regressed_cases=0, **QUICK) for model in models)
    assert [each.gate.passed for each in before] == [True, True]
    assert (last.gate.status, last.gate.checks[1].value) == ("failed", last.summary.cases.regressed)


@pytest.mark.parametrize(
    ("costs", "missed"),
    [
        ({(0, 1): 4, ("*", "*"): 2}, None),
        ({(2, "*"): 5, ("*", "*"): 1}, None),
        ({(0, 1): 5, (1, 2): 4, ("*", "*"): 1}, "'1' read as '2'"),
    ],
)
def test_new_costs_pass_under_attack_only_where_their_errors_were_searched_for(standard, costs, missed):
    again = brinell.open_run(standard, costs=costs, max_severe_errors=0.9, exposure="internal", floor=0.1)
    assert [check.status for check in again.gate.checks[1:]] == ["passed", "inconclusive" if missed else "passed"]
    assert (again.summary.verdict.exposure, again.summary.verdict.floor) == ("internal", 0.1)
    if missed:
        assert missed in again.gate.reasons[0]
        assert any(missed in caution for caution in again.summary.cautions)
    else:
        fresh = run(**FULL | {"costs": costs}).summary.errors
        assert [at.severe for at in again.summary.errors.attack] == [at.severe for at in fresh.attack]


def test_report_takes_a_whole_settings_file_without_torch_and_leaves_the_store(released, stored, tmp_path):
    (tmp_path / "costs.csv").write_text("true,predicted,severity\n1,0,5\n")
    lines = ['costs = "costs.csv"', 'weights = "gone.pt"', "workers = 2", f"baseline = '{released.folder}'"]
    (tmp_path / "brinell.toml").write_text("\n".join([*lines, "min_robust_accuracy = 1"]))
    store = (stored / "run.sqlite").read_bytes()
    script = "import sys, brinell.cli.main as m; sys.exit(m.main(sys.argv[1:]) + 10 * ('torch' in sys.modules))"
    command = [sys.executable, "-c", script, "report", stored, "--config", tmp_path / "brinell.toml"]
    assert subprocess.run(command, capture_output=True).returncode == 1
    assert json.loads((stored / "summary.json").read_text())["errors"]["costs"]["listed"] == 1
    assert (stored / "run.sqlite").read_bytes() == store
    with pytest.raises(brinell.InputError, match="'eps' cannot be applied"):
        brinell.open_run(stored, eps=0.1)


def test_a_later_report_keeps_a_failed_gate_until_it_is_given_another(cli, stored, tmp_path):
    def files():
        return [(stored / name).read_bytes() for name in ("summary.json", "junit.xml", "summary.md")]

    (tmp_path / "costs.csv").write_text("true,predicted,severity\n1,0,5\n", encoding="utf-16")
    costs = "--costs", tmp_path / "costs.csv", "--encoding", "utf-16"
    assert cli("report", stored, *costs, "--max-severe-errors", 0, "--baseline", stored)[0] == 1
    failed = files()
    (tmp_path / "costs.csv").unlink()
    assert (cli("report", stored, "--no-pictures")[0], files()) == (1, failed)
    assert brinell.open_run(stored, exposure="internal").gate.status == "failed"
    status, output, _ = cli("report", stored, "--min-clean-accuracy", 0.5)
    assert (status, "leaves out its --baseline, --max-severe-errors" in output) == (0, True)
    assert brinell.open_run(stored).summary.errors.costs.listed == 1
    run(out=stored, **FULL)
    again = brinell.open_run(stored)
    assert (again.gate, again.summary.errors.costs.listed) == (None, len(COSTS))


def test_junit_holds_any_name_and_tells_equal_ones_apart(tmp_path):
    name = 'a\x00\x1b\ufffe<&"]]>'
    run(only="ood", ood={name: MODEL.images}, max_ood_acceptance=[0, 1], note=name, out=tmp_path)
    assert [*junit(tmp_path).values()] == ["system-out", "failure", "system-out"]


def example(language, start):
    text = (Path(__file__).parent.parent / "docs" / "release.md").read_text()
    return re.search(rf"```{language}\n(# {re.escape(start)}.*?)```", text, re.S)[1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_documented_examples_pass_a_model_and_stop_a_worse_one(cli, save_folders, tmp_path, monkeypatch):
    def export(model):
        axes = {"x": {0: "batch"}}
        torch.onnx.export(model, (MODEL.images,), "model.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False)

    monkeypatch.chdir(tmp_path)
    save_folders(MODEL, "012", "private/photos")
    job, tests = example("yaml", ".gitlab-ci.yml"), {}
    Path("brinell.toml").write_text(example("toml", "brinell.toml") + 'only = "adversarial"\n')
    exec(example("python", "test_release.py"), tests)
    (command,) = re.findall(r"- brinell (.*)", job)
    export(MODEL)
    run("model.onnx", "private/photos", **QUICK | {"eps": "1/255,2/255,4/255"}, out="private/released")
    assert cli(*shlex.split(command))[0] == 0
    published = re.findall(r"run/\S+", job)
    assert len(published) == 3
    assert not any(re.search(rb"PNG|iVBOR|data:image", Path(file).read_bytes()) for file in published)
    export(shaken(MODEL, 1))
    with pytest.raises(AssertionError, match="below the limit of 90%"):
        tests["test_the_model_may_be_released"](tmp_path / "worse")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"eps": "1/255", "max_attack_success": "9/255=0.5"}, "9/255"), ({"baseline": "no such run"}, "--baseline")],
)
def test_check_refuses_a_gate_that_evaluate_would(linear, options, message):
    with pytest.raises(brinell.InputError, match=message):
        brinell.check(linear, linear.data, **options)
