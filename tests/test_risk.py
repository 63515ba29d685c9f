"""Targeted searches against exact answers, and the verdict's rule."""

import csv
import json
import tomllib
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import brinell
from brinell.analysis.risk.errors import Grader
from brinell.analysis.risk.layout import Confusion, View
from brinell.analysis.risk.limits import WORST_FIRST, Limits
from brinell.analysis.risk.verdict import WEIGHTS, level_of
from brinell.analysis.risk.views import USUAL_QUERIES
from brinell.analysis.statistics import share_of
from brinell.attacks.named.catalogue import BUILT_IN
from brinell.attacks.named.queried import Queried
from brinell.config import make_config
from brinell.config.gate import GateOptions
from brinell.report.risk.verdict import verdict_sentences
from brinell.report.risk.wording import change_text
from brinell.store.answers import Answers
from brinell.store.risk_records import ANY, Costs
from tests.linear import Linear

TABLE = np.array([[0, 1, 4, 5], [5, 0, 2, 1], [1, 2, 0, 3], [4, 4, 1, 0]])
COSTS = {(label, answer): int(severity) for (label, answer), severity in np.ndenumerate(TABLE)}
EPS = [0.002, 0.005, 0.01, 0.02]
SMALL = {"eps": EPS, "only": "adversarial"}


@pytest.fixture(scope="module")
def model():
    return Linear(classes=4)


def exact_distance(model, image, wanted):
    """To the nearest point where a wanted class beats all the others: one linear programme per class."""
    weight, logits = model.weight.detach().double().numpy(), model(image[None])[0].detach().double().numpy()
    distances = [np.inf]
    for target in wanted.nonzero()[0]:
        # The step is a point of the unit ball over `scale`, which is maximised.
        rows = np.column_stack([weight[~wanted] - weight[target], logits[~wanted] - logits[target]])
        bounds = [(-1, 1)] * weight.shape[1] + [(0, 1e6)]
        scale = -optimize.linprog([0] * weight.shape[1] + [-1], rows, np.zeros(len(rows)), bounds=bounds).fun
        distances.append(1 / scale)
    return min(distances)


def rows_of(folder):
    with (folder / "images.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("criterion", [{}, {"target": 1}, {"criterion": "confidence", "confidence": 0.5}])
def test_the_severe_errors_in_reach_are_the_exact_ones(model, tmp_path, criterion):
    labels = model.labels.clone()
    labels[:6] = (labels[:6] + 1) % 4
    summary = brinell.evaluate(model, (model.images, labels), costs=COSTS, out=tmp_path, **SMALL, **criterion).summary
    pairs = list(zip(model.images, labels, strict=True))
    exact = {level: np.array([exact_distance(model, x, TABLE[y] >= level) for x, y in pairs]) for level in (4, 5)}
    for errors in summary.errors.attack:
        assert errors.severe.count == (exact[4] <= errors.eps).sum()
        assert errors.by_severity[4] == (exact[5] <= errors.eps).sum()
    last, clean = summary.errors.attack[-1], TABLE[labels, model.labels]
    assert last.severe.count > last.severe_nearest
    assert last.worst.severity == TABLE[int(last.worst.label), int(last.worst.prediction)] == 5
    assert summary.errors.clean.by_severity == np.bincount(clean, minlength=6)[1:].tolist()

    rows = rows_of(tmp_path)
    assert [int(row["severity"]) for row in rows] == clean.tolist()
    assert sum(int(row["worst_severity"]) >= 4 for row in rows) == last.severe.count
    assert all(float(row["distance_severity_5"]) >= least - 1e-5 for row, least in zip(rows, exact[5], strict=True))
    assert sum(found.severe["white-box"] for found in summary.per_class) == last.severe.count
    assert [found.total for found in summary.per_class] == torch.bincount(labels).tolist()
    if not criterion:
        assert [40 - errors.wrong for errors in summary.errors.attack] == [p.robust for p in summary.adversarial.curve]


def test_survivors_of_the_main_search_cost_nothing(model):
    run = brinell.evaluate(model, model.data, costs=COSTS, eps=1e-6, only="adversarial", effort="quick")
    assert [piece.passes for piece in run._run.pieces if piece.stage == "severe errors"] == [0]


def test_only_costs_that_change_the_search_refuse_a_resumed_run(model, tmp_path):
    same = {"model": model, "data": model.data, "out": tmp_path, "effort": "quick", **SMALL}
    first = brinell.evaluate(**same, costs=COSTS)
    again = brinell.evaluate(**same, costs=COSTS | {(2, 3): 1}, exposure="internal", floor=0.5, severe_limit=0.3)
    assert again.summary.reused == len(first._run.pieces)
    assert again.summary.errors.attack[-1].by_severity != first.summary.errors.attack[-1].by_severity
    assert brinell.open_run(tmp_path).summary.verdict.assumed == []
    for costs in (COSTS | {(0, 1): 4}, COSTS | {(0, 2): 5}, None):
        with pytest.raises(brinell.InputError, match="differs in its costs of severity 4 or more"):
            brinell.evaluate(**same, costs=costs)


def test_costs_edited_during_a_run_do_not_change_it(model, tmp_path):
    (file := tmp_path / "costs.csv").write_text("*,3,5")

    def edit(stage, _done, _total):
        if stage == "adversarial":
            file.write_text("half typed")

    summary = brinell.evaluate(model, model.data, costs=file, on_progress=edit, effort="quick", **SMALL).summary
    assert summary.errors.attack[-1].worst.prediction == "3"


def test_a_thousand_classes_keep_the_page_short(tmp_path):
    model = Linear(classes=1000, count=60)
    options = {"costs": {("*", 7): 5}, "eps": 0.01, "effort": "quick", "only": "adversarial"}
    summary = brinell.evaluate(model, model.data, out=tmp_path, **options).summary
    assert len(summary.per_class) == len(model.labels.unique()) > 20
    assert (tmp_path / "report.html").read_text().split('id="classes"')[1].split("</table>")[0].count("<tr>") == 21


def test_one_image_for_each_class_makes_no_finding_of_a_confusion(tmp_path):
    model = Linear(classes=1000, count=12)
    assert len(model.labels.unique()) == 12
    summary = brinell.evaluate(model, model.data, out=tmp_path, eps=0.03, effort="quick", only="adversarial").summary
    assert "breaks 12 of the 12 right answers" in verdict_sentences(summary)[2]
    assert not any(text in (tmp_path / "report.html").read_text() for text in ("\u201d read as", "Accuracy by class"))


def test_bad_photos_are_graded_like_any_error(model):
    def swap(images, strength):
        return images.flip(3)

    summary = brinell.evaluate(model, model.data, costs=COSTS, only="natural", corruptions=[swap]).summary
    expected = np.bincount(TABLE[model.labels, model(model.images.flip(3)).argmax(1)], minlength=6)[1:].tolist()
    (sweep,) = summary.errors.natural.values()
    assert [errors.by_severity for errors in sweep] == [expected] * len(sweep)
    assert (summary.verdict.level, summary.verdict.views[1].severe.count) == ("high", sum(expected[3:]))


CLASS = st.integers(0, 4)


@given(
    st.dictionaries(st.tuples(CLASS | st.just(ANY), CLASS | st.just(ANY)), st.integers(1, 5), max_size=6),
    st.lists(st.tuples(CLASS, CLASS | st.just(-1), CLASS | st.just(-1)), min_size=1, max_size=30),
)
def test_all_images_at_once_are_graded_as_each_is_alone(rules, images):
    listed = {label: {read: grade for (of, read), grade in rules.items() if of == label} for label, _ in rules}
    costs, (labels, clean, answers) = Costs(source="", listed=listed), np.array(images).T
    header = SimpleNamespace(costs=costs, classes=range(5))
    grader = Grader(SimpleNamespace(header=header, clean=Answers([], [], labels, clean, None), class_name=str))
    assert grader.severities(answers).tolist() == [costs.severity(label, answer) for label, _, answer in images]
    before, after = (Counter((row[0], row[at]) for row in images if row[0] != row[at]) for at in (1, 2))
    ranked = [(costs.severity(*pair), count - before[pair], count) for pair, count in after.items()]
    worst = grader.errors(answers)["worst"]
    assert (worst and (worst.severity, worst.count - worst.clean, worst.count)) == max(ranked, default=None)


def verdict_of(model, **options):
    def harmless(images, strength):
        return images

    usual = {"only": "adversarial,natural", "corruptions": [harmless] * 5, "eps": 0.004, "attacks": "auto"}
    summary = brinell.evaluate(model, (model.images, model.labels), **usual | options).summary
    return summary.verdict, verdict_sentences(summary)


@pytest.mark.parametrize(
    ("options", "level", "words"),
    [
        ({}, "low", "within the default floor of 80%"),
        ({"eps": 0.05}, "high", "the public (assumed"),
        ({"eps": 0.05, "exposure": "partner"}, "high", "Under black-box attack at eps 0.05, 0 of 24"),
        ({"eps": 0.05, "exposure": "partner", "effort": "quick"}, "high", "black-box attack, which was not measured"),
        ({"eps": 0.05, "exposure": "internal"}, "low", "Low risk for internal use."),
        ({"floor": 0.95}, "unproven", "too close to your floor of 95%"),
        ({"effort": "quick", "exposure": "internal"}, "unproven", "only a quick screen"),
        ({"attacks": "fgsm"}, "unproven", "a single step"),
        ({"attacks": "fgsm", "eps": 0.05, "costs": COSTS}, "high", "below the default floor"),
        ({"only": "natural", "exposure": "internal"}, "unproven", "no attack was run"),
        ({"eps": 0}, "unproven", "too small"),
        ({"eps": 0.01, "floor": 0.01, "costs": COSTS, "severe_limit": 0.1}, "high", "above your limit of 10%"),
    ],
)
def test_the_verdict(options, level, words):
    model = Linear(classes=4, count=60)
    safe = (model.distances > 0.005).nonzero()[:24, 0]
    model.images, model.labels = model.images[safe], model.labels[safe]
    verdict, sentences = verdict_of(model, **options)
    assert verdict.level == level
    assert words in " ".join(sentences)


def test_square_is_the_black_box_result(model):
    options = {"eps": 0.004, "floor": 0.7, "exposure": "partner"}
    verdict, _ = verdict_of(model, attacks="auto,square:queries=2", **options)
    black, white = verdict.views[2:]
    assert white.right.count == (model.distances > 0.004).sum() < black.right.count
    assert (verdict.level, black.bound, "not measured" in verdict.rule) == ("unproven", False, False)


def test_the_verdict_knows_each_black_box_attack_and_its_queries():
    queried = {name: kind().queries for name, kind in BUILT_IN.items() if issubclass(kind, Queried)}
    assert queried | {"transfer": 2} == USUAL_QUERIES


def test_an_inconclusive_run_never_reassures(model):
    def by_batch(images):
        return model(images) + 1e-1 * len(images) * torch.arange(4)

    summary = brinell.evaluate(
        by_batch, model.data, allow_chance=True, floor=0.01, only="natural", corruptions="jpeg", limit=10
    ).summary
    assert (summary.status, summary.verdict.level) == ("inconclusive", "unproven")
    assert "the run is inconclusive" in summary.verdict.gaps


@given(st.lists(st.sampled_from(WORST_FIRST), min_size=4, max_size=4))
def test_wider_exposure_never_lowers_the_risk_and_a_gap_never_reassures(standings):
    share, order, levels = share_of(np.ones(1)), ["low", "moderate", "unproven", "high"], []
    for weights in WEIGHTS.values():
        views = [
            View(name=name, weight=weight, standing=standing, right=share, severe=None)
            for (name, weight), standing in zip(weights.items(), standings, strict=True)
        ]
        levels.append(order.index(level_of(views, [])))
        assert level_of(views, ["a gap"]) in ("unproven", "high")
    assert levels == sorted(levels)


@pytest.mark.parametrize(
    ("limits", "right", "severe", "standing"),
    [
        ((0.9, 0.01), 899, 0, "fails"),
        ((0.9, 0.01), 900, 0, "unsure"),
        ((0.9, 0.01), 950, 3, "meets"),
        ((0.9, 0.01), 950, 10, "unsure"),
        ((0.9, 0.01), 950, 11, "fails"),
        ((1, 0), 1000, 0, "meets"),
    ],
)
def test_limits_on_a_thousand_images(limits, right, severe, standing):
    assert Limits(*limits).standing(*(share_of(np.arange(1000) < count) for count in (right, severe))) == standing


def test_a_finding_in_words():
    confusion = Confusion(label="passport", prediction="licence", severity=None, count=22, clean=4, total=200)
    assert change_text("at eps 0.05", confusion) == (
        "At eps 0.05, \u201cpassport\u201d read as \u201clicence\u201d rose from 2.0% to 11.0% (4 to 22 of 200)."
    )


@pytest.fixture
def arguments(linear, save_factory, save_folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, *weights = save_factory(linear)
    (tmp_path / "costs.csv").write_text("true,predicted,severity\n0,1,5")
    return [name, save_folders(linear, ["0", "1", "2"]), *weights]


def test_check_writes_settings_that_load_and_never_overwrites(cli, arguments, tmp_path):
    status, output, _ = cli("check", *arguments, "--write-config")
    text = (tmp_path / "brinell.toml").read_text()
    assert (status, "Wrote brinell.toml" in output) == (0, True)
    assert make_config({}, "brinell.toml") == make_config({})
    answered = "\n".join(line.removeprefix("# ") for line in text.splitlines() if " = " in line)
    assert tomllib.loads(answered).keys() == {"exposure", "costs", "floor", "severe_limit", *GateOptions.model_fields}
    answered = "\n".join(line for line in answered.splitlines() if line.split()[0] not in GateOptions.model_fields)
    status, _, error = cli("check", *arguments, "--write-config", "--floor", 0.5)
    assert (status, "never overwritten" in error, (tmp_path / "brinell.toml").read_text()) == (2, True, text)

    (tmp_path / "brinell.toml").write_text(answered)
    short = ["--only", "adversarial", "--effort", "quick"]
    status, output, _ = cli("evaluate", *arguments, *short, "--config", "brinell.toml", "--out", "run")
    assert (status, "Verdict: High risk for use by the public." in output) == (0, True)
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["verdict"]["assumed"] == []


def test_check_fills_in_what_was_given(cli, arguments, tmp_path):
    (tmp_path / "sub").mkdir()
    cli("check", *arguments, "--costs", "costs.csv", "--exposure", "Partner", "--write-config", "sub/my.toml")
    config = make_config({}, "sub/my.toml")
    assert (config.exposure, config.costs.resolve()) == ("partner", tmp_path / "costs.csv")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--costs", "none.csv"], "Cannot read none.csv"),
        (["--costs", "net.py"], "no table of the model's classes"),
        (["--shifted", "none.npz"], "does not exist"),
        (["--severe-limit", "0.1"], "add --costs"),
        (["--corruptions", "drizzle"], "drizzle"),
    ],
)
def test_check_refuses_early(cli, arguments, tmp_path, extra, message):
    status, _, error = cli("check", *arguments, *extra, "--write-config")
    assert (status, error.count("\n"), (tmp_path / "brinell.toml").exists()) == (2, 1, False)
    assert message in error
