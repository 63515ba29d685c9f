import copy
import json
from html.parser import HTMLParser

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import brinell
from brinell.errors import printable
from brinell.report import markdown
from tests.linear import Linear
from tests.versions import Mistaken, brittle, shaken

MODEL = Linear(count=64)
EPS = MODEL.eps
PLAIN = {"only": "natural", "corruptions": "brightness"}
ATTACK = {"only": "adversarial", "eps": EPS, "effort": "quick"}
OTHERS = Linear(count=30, seed=5).images


def run(model=MODEL, data=MODEL.data, **options):
    return brinell.evaluate(model, data, allow_chance=True, **options)


def figure(pair, start):
    return next(change for change in pair.changes if change.figure.startswith(start))


def test_a_change_of_five_images_in_64_is_not_significant_and_the_report_says_how_many_are_needed(cli, tmp_path):
    run(out=tmp_path / "old", **PLAIN)
    run(Mistaken(MODEL, range(5)), out=tmp_path / "new", **PLAIN)
    status, output, _ = cli("compare", tmp_path / "old", tmp_path / "new", "--out", tmp_path / "both")
    (pair,) = json.loads((tmp_path / "both" / "comparison.json").read_text())["pairs"]
    clean = pair["changes"][0]
    assert (status, clean["worse"], clean["better"], clean["change"]) == (0, 5, 0, -5 / 64)
    assert {change["direction"] for change in pair["changes"]} == {"none"}
    assert [flip["image"] for flip in pair["flips"][0]["worse"]] == ["#0", "#1", "#2", "#3", "#4"]
    needed = pair["reach"][0]["images_needed"]["0.08"]
    assert needed > 64
    for text in (output, *((tmp_path / "both" / f"comparison.{kind}").read_text() for kind in ("html", "md"))):
        assert "no significant change" in text
        assert f"{needed} for 8" in text
    assert cli("report", tmp_path / "new", "--baseline", tmp_path / "old")[0] == 0


def test_the_same_accuracy_with_more_attack_success_is_caught_with_the_exact_images():
    weak = brittle(MODEL, 2)
    old, new = run(**ATTACK), run(weak, **ATTACK)
    (pair,) = brinell.compare(old, new).pairs
    lost = ((MODEL.distances > EPS) & (weak.distances <= EPS)).nonzero()[:, 0].tolist()
    assert (figure(pair, "Clean").change, figure(pair, "Attack success").direction) == (0, "worse")
    assert [flip.image for flip in pair.flips[0].worse] == [f"#{position}" for position in lost]
    (back,) = brinell.compare(new, old).pairs
    assert [(c.figure, -c.change, c.p_value) for c in back.better] == [
        (c.figure, c.change, c.p_value) for c in pair.worse
    ]


def test_attack_success_is_compared_on_the_images_that_both_get_right():
    other = shaken(MODEL)
    right = other(MODEL.images).argmax(1) == MODEL.labels
    new = run(other, **ATTACK)
    success = figure(brinell.compare(run(**ATTACK), new).pairs[0], "Attack success")
    assert success.images == right.sum() < 64
    assert success.old == pytest.approx((MODEL.distances[right] <= EPS).double().mean().item())
    assert success.old_alone == pytest.approx((MODEL.distances <= EPS).double().mean().item())
    assert success.new == success.new_alone == new.summary.adversarial.curve[0].asr


def test_a_retrained_model_that_old_cases_miss_is_no_improvement_if_it_is_easier_to_break():
    first, second = brittle(MODEL, 3), copy.deepcopy(MODEL)
    second.weight.data -= 2 * (first.weight.data - MODEL.weight.data)
    found = brinell.attack(first, *MODEL.data, eps=EPS / 3)
    old_cases = ~found.robust(EPS / 3)
    assert (second(found.adversarial).argmax(1) == MODEL.labels)[old_cases].all()
    (pair,) = brinell.compare(*(run(model, **ATTACK | {"eps": EPS / 3}) for model in (first, second))).pairs
    assert (pair.better, figure(pair, "Attack success").direction) == ([], "worse")


def test_images_are_joined_by_content_in_any_order_and_copies_are_no_further_evidence():
    picks = torch.cat([torch.arange(64), torch.arange(3).repeat(9)])
    shuffled = picks[torch.randperm(len(picks), generator=torch.Generator().manual_seed(0))]
    old, *new = (
        run(model, (MODEL.images[order], MODEL.labels[order]), **PLAIN)
        for model, order in ((MODEL, picks), (Mistaken(MODEL, range(3)), picks), (Mistaken(MODEL, range(3)), shuffled))
    )
    in_order, out_of_order = (brinell.compare(old, each).pairs[0] for each in new)
    assert in_order.changes == out_of_order.changes
    assert (in_order.changes[0].worse, in_order.worse) == (30, [])
    assert {flip.image for flip in out_of_order.flips[0].worse} == {f"#{at}" for at in (shuffled < 3).nonzero()[:, 0]}


def test_classes_in_another_order_are_matched_by_name():
    turned = copy.deepcopy(MODEL)
    turned.weight.data, turned.bias.data = MODEL.weight.data.roll(1, 0), MODEL.bias.data.roll(1)
    options = ATTACK | {"costs": {("a", "b"): 5, ("*", "*"): 1}, "target": "b"}
    old = run(classes="a,b,c", **options)
    new = run(turned, (MODEL.images, (MODEL.labels + 1) % 3), classes="c,a,b", **options)
    (pair,) = brinell.compare(old, new).pairs
    assert figure(pair, "Severe errors under").old > 0
    assert {change.worse + change.better for change in pair.changes} == {0}


@pytest.fixture(scope="module")
def usual():
    options = {"eps": EPS, "effort": "quick", "corruptions": "brightness", "ood": OTHERS, "classes": "a,b,c"}
    return options, run(**options)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"data": (MODEL.images.flip(3), MODEL.labels)}, r"images \(64 of"),
        (
            {"data": (MODEL.images, MODEL.labels.index_fill(0, torch.tensor([7]), (MODEL.labels[7] + 1) % 3))},
            "labels.*#7",
        ),
        ({"limit": 50}, r"number of images \(64 and 50\)"),
        ({"classes": "b,a,c"}, "class order"),
        ({"classes": "a,b,d"}, r"classes \('c' and 'd'\)"),
        ({"eps": "1/255"}, "eps .* against 1/255"),
        ({"norm": "l2"}, r"norm \(L-inf and L2\)"),
        ({"target": "a"}, "criterion"),
        ({"corruptions": "brightness:to=0.5"}, r"sweeps of bad photos \(brightness\)"),
        ({"ood": OTHERS.flip(3)}, "unknown images"),
        ({"ood": None}, "unknown images"),
    ],
)
def test_runs_that_differ_are_refused_with_the_difference_named(usual, change, difference):
    options, old = usual
    with pytest.raises(brinell.InputError, match=difference):
        brinell.compare(old, run(**options | change))


def test_an_unknown_set_may_have_another_name_and_order(usual):
    options, old = usual
    (pair,) = brinell.compare(old, run(**options | {"ood": {"receipts": OTHERS.flip(0)}})).pairs
    accepted, area = figure(pair, "Acceptance of receipts"), figure(pair, "AUROC on receipts")
    assert (accepted.worse, accepted.better, accepted.old) == (0, 0, old.summary.ood["unknown"].confident.rate)
    assert area.old == pytest.approx(old.summary.ood["unknown"].auroc)


def test_another_seed_redraws_noise_and_unknown_inputs_and_changes_nothing():
    (pair,) = brinell.compare(*(run(only="natural,ood", seed=seed) for seed in (0, 1))).pairs
    assert sum(change.worse > 0 for change in pair.changes) > 20
    assert pair.worse == pair.better == []


def test_a_gain_from_a_weaker_search_is_not_called_an_improvement():
    (pair,) = brinell.compare(run(brittle(MODEL, 2), **ATTACK), run(**ATTACK, attacks="fgsm")).pairs
    assert (pair.better, figure(pair, "Attack success").direction) == ([], "unclear")
    assert "did not include auto" in pair.shortfalls[0].reason


def test_the_trade_off_of_several_models():
    models = brittle(MODEL, 2), MODEL, shaken(MODEL, 0.1)
    runs = [run(model, **ATTACK, attacks="auto,bim") for model in models]
    rows = brinell.compare(*runs).summary.trade_off.runs
    robust = [(model.distances > EPS).double().mean().item() for model in models]
    assert [row.robust[0] for row in rows] == [row.by_attack["auto"] for row in rows] == robust
    assert rows[1].by_attack["bim"] == runs[1].summary.adversarial.by_attack[1].robust[0] / 64
    assert rows[2].clean < 1
    assert [row.price for row in rows] == [None, 0, (1 - rows[2].clean) / (robust[2] - robust[0])]
    assert [row.beaten_by for row in rows[:2]] == [rows[1].run, None]


def test_names_stay_text_and_no_picture_is_written(cli, tmp_path):
    name = "<img src=x> $\\nope$ [a](b)|@all"
    for folder, model in (("old", MODEL), (name, brittle(MODEL, 2))):
        run(model, out=tmp_path / folder, **ATTACK)
    assert cli("compare", tmp_path / "old", tmp_path / name, "--out", tmp_path / "both")[0] == 0
    page, text = ((tmp_path / "both" / f"comparison.{kind}").read_text() for kind in ("html", "md"))
    for html in (page, MarkdownIt().enable("table").render(text)):
        tags, words = parsed(html)
        assert (tags & {"img", "image", "a"}, name in words) == (set(), True)
        assert (f"Model of {name}" in words, words.count("Untargeted: ")) == (True, 1)
    for bad in ([tmp_path / "old"], [tmp_path / "old", tmp_path], [tmp_path / "old"] * 2 + ["--out", __file__]):
        status, _, error = cli("compare", *bad)
        assert (status, error.count("\n")) == (2, 1)


def parsed(html):
    parser, tags, words = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), words.append
    parser.feed(html)
    return tags, "".join(words).replace("\N{WORD JOINER}", "")


@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>|~#!&@:-+=1. a\n", "&amp;", "http://a.b", "---"]), min_size=1).map("".join)
)
def test_any_text_survives_markdown(words):
    for source, allowed in (
        (markdown.bullets([words]), {"ul", "li"}),
        (markdown.table([[words]]), {"table", "thead", "tr", "th"}),
    ):
        tags, shown = parsed(MarkdownIt().enable(["table", "strikethrough"]).render(source))
        assert (tags, shown.strip()) == (allowed, printable(words).strip())
