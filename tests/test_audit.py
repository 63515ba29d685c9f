"""Several attacks in one run, the audit of the survivors, and the efforts."""

import csv

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import brinell
from brinell.analysis.adversarial import most_breakable
from brinell.attacks import lineup
from brinell.attacks.engine import Engine
from brinell.evaluation.estimate import Estimate
from tests.linear import Linear


def evaluate(model, **options):
    return brinell.evaluate(model, model.data, **{"eps": model.eps, "only": "adversarial"} | options)


def checks(summary):
    return {item.topic: item.met for item in summary.checklist}


@pytest.fixture
def lazy_engine(monkeypatch):
    """Replace the engine with one that finds nothing, unless (if so asked) it is widened."""

    def install(*, works_when_widened):
        class Lazy(Engine):
            def run(self):
                return super().run() if self.wider and works_when_widened else self

        monkeypatch.setattr(lineup, "Engine", Lazy)

    return install


def test_a_clean_audit_is_metered_apart_and_gives_a_bound():
    model = Linear(count=120)
    summary, quick = evaluate(model).summary, evaluate(model, effort="quick").summary
    audit = summary.adversarial.audit
    assert (audit.images, audit.survivors, audit.found) == (30, sum(model.survivors), 0)
    assert [*audit.found_by] == ["pgd", "apgd-t", "square"]
    assert audit.most_left == most_breakable(audit.survivors, 30, 0) > 0
    assert audit.passes > summary.adversarial.passes
    assert [*checks(summary).values()] == [True, True, False, True, True, True, False, False]
    assert (quick.adversarial.audit, checks(quick)["strength"]) == (None, False)
    assert "quick screen" in quick.cautions[0]


def test_the_parts_of_an_audit_of_large_images_add_up(tmp_path):
    def do_nothing(model, images, labels, eps):
        return images

    model = Linear(count=20, shape=(1, 66, 66))
    audit = evaluate(model, attacks=do_nothing, out=tmp_path).summary.adversarial.audit
    assert (tmp_path / "run.log").read_text().count("INFO audit") == 3
    assert (audit.images, audit.survivors, audit.found) == (20, 20, 20 - sum(model.survivors))


def test_the_estimate_shares_among_workers_only_what_they_can_share():
    work = Estimate(spread=400, shard_count=4, rounds=[(800, 4), (100, 1)])
    assert [work.seconds(workers) for workers in (1, 2, 3, 4, 100)] == [1300, 650, 500, 325, 300]


def test_a_find_widens_the_search_in_every_shard(lazy_engine, tmp_path):
    lazy_engine(works_when_widened=True)
    model = Linear(count=600, shape=(1, 4, 4))
    summary = evaluate(model, out=tmp_path).summary
    figures = summary.adversarial
    assert (summary.status, figures.curve[0].robust) == ("done", sum(model.survivors))
    assert (figures.audit.found_before_widening > 5, figures.audit.found) == (True, 0)
    assert "the search was widened" in (tmp_path / "report.html").read_text()
    assert evaluate(model, out=tmp_path).summary.adversarial == figures


def test_finds_that_widening_does_not_end_make_the_run_inconclusive(lazy_engine):
    lazy_engine(works_when_widened=False)
    summary = evaluate(Linear(count=200)).summary
    audit = summary.adversarial.audit
    assert summary.status == "inconclusive"
    by_queries = summary.black_box.beside_white_box.only_black_box
    assert summary.adversarial.curve[0].broken == audit.found_before_widening + audit.found + by_queries


def test_thorough_adds_autoattack_on_the_survivors(lazy_engine):
    lazy_engine(works_when_widened=False)
    model = Linear(count=9, classes=2, shape=(1, 4, 4))
    result = brinell.attack(model, *model.data, model.eps, effort="thorough")
    assert (result.robust().tolist(), result.by_attack["auto"].isinf().all()) == (model.survivors, True)


def breaking(model, rows):
    chosen = model.images[rows].flatten(1)

    def attack(network, images, labels, eps):
        images.requires_grad_()
        (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(network(images), labels), images)
        mine = (images.flatten(1)[:, None] == chosen.to(images)).all(2).any(1)
        return images + eps * gradient.sign() * mine.view(-1, 1, 1, 1)

    return attack


def test_two_attacks_that_break_disjoint_30_percent_leave_40(tmp_path):
    model = Linear(classes=2, count=100)
    attacks = [breaking(model, slice(0, 30)), breaking(model, slice(30, 60))]
    summary = evaluate(model, eps=0.2, attacks=attacks, out=tmp_path).summary
    assert summary.adversarial.curve[0].accuracy == 0.4
    assert [alone.robust for alone in summary.adversarial.by_attack] == [[70], [70]]
    assert (summary.status, "audit broke 30 of 30" in summary.cautions[0]) == ("inconclusive", True)
    with (tmp_path / "images.csv").open(encoding="utf-8-sig") as file:
        assert sum(row["distance_attack 2"] != "inf" for row in csv.DictReader(file)) == 30


def test_points_at_twice_eps_are_reported_and_not_counted(linear):
    def greedy(model, images, labels, eps):
        return breaking(linear, slice(None))(model, images, labels, 2 * eps)

    summary = evaluate(linear, attacks=greedy, effort="quick").summary
    assert (summary.adversarial.curve[0].broken, summary.adversarial.by_attack[0].rejected) == (0, 40)
    assert any("greedy returned 40 images outside eps" in caution for caution in summary.cautions)


def test_a_single_step_is_never_called_a_robustness_figure(cli, linear, tmp_path):
    summary = evaluate(linear, attacks="fgsm", out=tmp_path).summary
    assert "not a robustness figure" in summary.cautions[0]
    assert not checks(summary)["attacks"]
    assert "<h2>Accuracy under attack" not in (tmp_path / "report.html").read_text()
    assert "Probe at" in cli("report", tmp_path)[1]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"attacks": "pgd:steps=30"}, "attack"),
        ({"effort": "thorough"}, "effort"),
        ({"target": 1}, "criterion"),
        ({"confidence": 0.7}, "confidence"),
        ({"norm": "l2"}, "norm"),
    ],
)
def test_another_threat_cannot_resume_a_run(linear, tmp_path, change, named):
    options = {"out": tmp_path, "attacks": "pgd", "effort": "quick"}
    evaluate(linear, **options)
    with pytest.raises(brinell.InputError, match=f"differs in its.* {named}"):
        evaluate(linear, **options | change)


@pytest.mark.parametrize("options", [{"eps": 0}, {"target": 0}])
def test_nothing_is_marked_met_where_nothing_was_searched(linear, options):
    linear.images, linear.labels = linear.images[linear.labels == 0], linear.labels[linear.labels == 0]
    met = checks(evaluate(linear, **options).summary)
    assert not any(met[topic] for topic in ("attacks", "strength", "masking"))


def test_a_plug_in_file_is_found_beside_the_settings_file(linear, tmp_path):
    (tmp_path / "mine.py").write_text("def idle(model, images, labels, eps):\n    return images\n")
    (tmp_path / "brinell.toml").write_text('attacks = "fgsm,mine.py:idle"')
    summary = evaluate(linear, config=tmp_path / "brinell.toml", effort="quick").summary
    assert summary.adversarial.attack.names == ["fgsm", "idle"]


@given(st.integers(30, 20_000), st.integers(0, 30))
def test_the_bound_agrees_with_scipy(population, found):
    bound = most_breakable(population, 30, found)
    assert stats.hypergeom.cdf(found, population, bound, 30) >= 0.05 - 1e-9
    assert bound == population or stats.hypergeom.cdf(found, population, bound + 1, 30) < 0.05 + 1e-9
