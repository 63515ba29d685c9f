import dataclasses
import functools
import itertools
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyautoattack import AutoAttack
from scipy import optimize
from torch import nn
from torch.nn import functional

import brinell
from brinell.attacks.named.catalogue import BUILT_IN, resolve
from brinell.attacks.named.geometry import ascend, shortest_move
from brinell.attacks.named.patience import Patience
from brinell.attacks.square import Square
from brinell.core.batch import to_eight_bit
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import NORMS, per_image
from brinell.core.search import Search
from brinell.errors import InputError
from tests.linear import Linear

BRIEF = {
    "fgsm": "fgsm",
    "bim": "bim",
    "pgd": "pgd:restarts=2",
    "cw": "cw:steps=40",
    "apgd-ce": "apgd-ce:steps=20",
    "apgd-dlr": "apgd-dlr:steps=20",
    "apgd-t": "apgd-t:steps=20",
    "fab": "fab:steps=15",
    "fmn": "fmn:steps=40",
    "square": "square:queries=150",
    "autoattack": "autoattack:steps=10:queries=20",
}
quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def searching(network, images, goal, norm, grid, seed=0, device="cpu", **fields):
    with torch.no_grad():
        logits = network(images)
    model = Model(network, network, logits.shape[1], torch.device(device), 64, noise=1e-6 * float(logits.abs().max()))
    return Search(dataclasses.replace(model, **fields), images, goal, NORMS[norm], grid, seed)


def untargeted(linear, norm, grid, **fields):
    return searching(linear, linear.images, Goal.untargeted(linear.labels, len(linear.bias)), norm, grid, **fields)


def distances(linear, norm):
    """Exact, as long as they stay clear of 0 and 1."""
    weight, logits = linear.weight.detach().double(), linear(linear.images).detach().double()
    slopes = (weight[linear.labels, None] - weight).norm(NORMS[norm].dual_order, dim=2)
    return ((logits.gather(1, linear.labels[:, None]) - logits) / slopes).nan_to_num(torch.inf).amin(1)


def telling_eps(exact):
    """The middle of the widest gap between distances that some images survive and some do not."""
    ordered = [value for value in exact.sort().values.tolist()[3:-3] if value < 0.24]
    low, high = max(itertools.pairwise(ordered), key=lambda gap: gap[1] / gap[0])
    return (low * high) ** 0.5


def survivors(search):
    return (search.level > 0).tolist()


def assert_sound(search, network, eps):
    """What was kept lies in the ball and the box, and meets the criterion."""
    found = search.attacked & search.distance.isfinite()
    points = search.adversarial[found]
    assert (search.norm.size(points.double() - search.images[found]) <= eps * (1 + 1e-5) + 1e-7).all()
    assert ((points >= 0) & (points <= 1)).all()
    assert search.goal[found].reached(network(points)).all()


def test_the_tests_cover_every_built_in_attack():
    """The outsiders' attacks are in test_outsider.py."""
    assert BRIEF.keys() | {"nes", "bandits", "transfer", "rays", "hopskipjump"} == BUILT_IN.keys()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("name", [name for name in BRIEF if name != "square"])
def test_gradient_attacks_are_exact_on_a_binary_linear_model(name, norm):
    linear = Linear(classes=2, shape=(1, 3, 4))
    exact = distances(linear, norm)
    search = untargeted(linear, norm, [eps := telling_eps(exact)])
    resolve(BRIEF[name]).run(search)
    assert survivors(search) == (exact > eps).tolist()


@quick
@given(
    name=st.sampled_from(["apgd-t:steps=40", "fab:steps=20"]),
    norm=st.sampled_from(list(NORMS)),
    classes=st.integers(2, 6),
    shape=st.sampled_from([(1, 1, 9), (3, 2, 5), (2, 4, 4)]),
    scale=st.sampled_from([1e-8, 1.0, 1e8]),
    seed=st.integers(0, 100),
)
def test_attacks_on_each_rival_are_exact_for_any_linear_model(name, norm, classes, shape, scale, seed):
    linear = Linear(classes, 30, shape, scale, seed)
    exact = distances(linear, norm)
    search = untargeted(linear, norm, [eps := telling_eps(exact)])
    resolve(name).run(search)
    assert survivors(search) == (exact > eps).tolist()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("name", ["fmn", "fab"])
@pytest.mark.parametrize("faithful", [True, False])
def test_rounding_to_eight_bits_does_not_undo_a_closest_failure(name, norm, faithful):
    linear = Linear(classes=2)
    exact = distances(linear, norm)
    eps = 2 / 255 if norm == "linf" else float(exact.median())
    fields = {"eight_bit": True, "faithful": faithful, "deployed": lambda images: linear(to_eight_bit(images))}
    resolve(name).run(search := untargeted(linear, norm, [eps], **fields))
    assert not search.level[exact < 0.9 * eps].any()
    assert_sound(search, linear, eps)


def test_square_finds_the_best_corner_of_a_small_linear_model():
    linear = Linear(classes=2, shape=(1, 3, 4))
    search = untargeted(linear, "linf", [linear.eps])
    resolve("square:queries=400").run(search)
    assert survivors(search) == linear.survivors


@pytest.mark.parametrize("name", ["pgd", "apgd-ce:steps=20", "cw:steps=40", "fmn:steps=40", "square:queries=100"])
def test_the_scale_of_the_logits_does_not_matter(name):
    found = []
    for scale in (2.0**-30, 1.0, 2.0**30):
        linear = Linear(classes=2, scale=scale)
        resolve(name).run(search := untargeted(linear, "l2", [0.1]))
        found.append(survivors(search))
    assert found[0] == found[1] == found[2]
    assert not all(found[0])


def test_plain_cross_entropy_saturates_where_ours_does_not():
    linear = Linear(classes=2, scale=1e6)
    ours, plain = (untargeted(linear, "linf", [linear.eps]) for _ in range(2))
    resolve("bim").run(ours)
    resolve("bim", loss="plain-ce").run(plain)
    assert survivors(ours) == linear.survivors
    assert all(survivors(plain))


def goal_for(criterion, labels, classes):
    plain = Goal.untargeted(labels, classes)
    return {
        "untargeted": plain,
        "targeted": Goal.towards(labels, functional.one_hot((labels + 1) % classes, classes).bool()),
        "evasion": Goal.towards(labels, (torch.arange(classes) < classes // 2).expand(len(labels), -1)),
        "confidence": dataclasses.replace(plain, confidence=0.6),
        "sigmoid confidence": dataclasses.replace(plain, confidence=0.6, sigmoid_per_class=True),
    }[criterion]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("name", BRIEF)
def test_every_attack_attacks_in_every_norm_for_every_criterion(name, norm):
    linear, eps = Linear(classes=4, count=16, shape=(2, 4, 5)), {"linf": 0.2, "l2": 1.0, "l1": 4.0}[norm]
    for criterion in ("untargeted", "targeted", "evasion", "confidence", "sigmoid confidence"):
        search = searching(linear, linear.images, goal_for(criterion, linear.labels, 4), norm, [eps])
        resolve(BRIEF[name]).run(search)
        assert len(search.standing()) <= search.attacked.sum() // 4 < search.attacked.sum(), criterion
        assert_sound(search, linear, eps)


@pytest.mark.parametrize("name", BRIEF)
def test_without_gradients_an_attack_works_or_is_refused(name, linear):
    search, method = untargeted(linear, "linf", [0.2], stand_in=None), resolve(BRIEF[name])
    if method.needs_gradients:
        with pytest.raises(InputError, match="needs gradients"):
            method.run(search)
    else:
        method.run(search)
        assert not any(survivors(search))


@quick
@given(
    name=st.sampled_from(["fgsm", "pgd", "apgd-ce", "apgd-t", "square"]),
    norm=st.sampled_from(["linf", "l2"]),
    shape=st.sampled_from([(1, 1, 1), (1, 1, 7), (3, 6, 2), (4, 7, 11)]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_each_image_keeps_to_its_own_radius_and_the_box(name, norm, shape, dtype):
    linear = Linear(classes=3, count=6, shape=shape).to(dtype)
    images, seen = (linear.images.to(dtype) * 3 - 1).clamp(0, 1), []

    def watched(points):
        seen.append(points.detach().clone())
        return linear(points)

    search = searching(watched, images, Goal.untargeted(linear(images).argmax(1), 3), norm, [0.01, 0.05])
    eps = search.radii[1:].repeat(3)
    resolve(BRIEF[name]).attack(search, torch.arange(6), eps)
    points = torch.cat(seen[2:])
    to_each = torch.cdist(points.flatten(1).double(), images.flatten(1).double(), search.norm.order)
    assert (to_each <= eps + 1e-6).any(1).all()
    assert points.dtype == dtype
    assert 0 <= points.min() <= points.max() <= 1


@pytest.mark.parametrize("name", ["pgd", "apgd-t:steps=10", "fab:steps=10", "fmn:steps=50"])
def test_a_grid_gives_the_exact_curve(name):
    linear, shares = Linear(classes=2), []
    grid = [linear.eps / 3, linear.eps, 0.2]
    resolve(name).run(search := untargeted(linear, "linf", grid), shares.append)
    assert search.level.tolist() == (linear.distances[:, None] > torch.tensor(grid)).sum(1).tolist()
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize("name", BRIEF)
def test_no_passes_go_to_no_rows_or_to_broken_images(name, linear):
    search, method = untargeted(linear, "linf", [0.2]), resolve(BRIEF[name])
    method.run(search)
    passes, rows = search.model.passes, torch.arange(len(linear.images))
    assert passes < 30 * len(rows)
    for chosen in (rows[:0], rows):
        method.attack(search, chosen, search.radii[-1].expand(len(chosen)))
    assert search.model.passes == passes


def test_a_walk_that_repeats_itself_stops():
    linear = Linear(classes=2)
    resolve("bim:steps=1000:patient=true").run(search := untargeted(linear, "linf", [linear.eps]))
    assert search.model.passes < 20 * len(linear.images)


GIVING_UP = [
    ("pgd", "l2"),
    ("apgd-ce", "linf"),
    ("apgd-t", "linf"),
    ("apgd-dlr", "l1"),
    ("fab:steps=30", "linf"),
    ("square:queries=1000", "linf"),
    ("cw:steps=40", "l2"),
    ("autoattack:steps=20:queries=600", "linf"),
]


def passes_and_survivors(name, search, **settings):
    resolve(name, **settings).run(search)
    return search.model.passes, survivors(search)


@pytest.mark.parametrize(("name", "norm"), GIVING_UP)
def test_giving_up_saves_passes_at_any_scale_and_loses_nothing(name, norm):
    found = []
    for scale, patient in ((1.0, True), (1.0, False), (2.0**-30, False)):
        linear = Linear(classes=2, shape=(1, 6, 6), scale=scale)
        eps = float(distances(linear, norm).quantile(0.2))
        found.append(passes_and_survivors(name, untargeted(linear, norm, [eps]), patient=patient))
    (all_passes, expected), (passes, left), scaled = found
    assert passes < 0.9 * all_passes
    assert left == expected
    assert not all(left)
    assert scaled == (passes, left)


@pytest.mark.parametrize(("name", "norm"), GIVING_UP)
@pytest.mark.parametrize("obstacle", ["random", "flat"])
def test_no_run_is_given_up_for_lack_of_information(name, norm, obstacle):
    linear = Linear(classes=2, count=8, shape=(1, 6, 6))
    eps = float(distances(linear, norm).min()) / 2
    if obstacle == "flat":
        linear.weight.data.zero_()
        linear.bias.data, linear.labels = torch.tensor([1.0, 0.0]), linear.labels * 0
    draws = 2 if obstacle == "random" else 1
    usual, patient = (
        passes_and_survivors(name, untargeted(linear, norm, [eps], draws=draws), patient=patient)
        for patient in (False, True)
    )
    assert usual == patient


def test_a_run_goes_on_where_the_gradient_vanishes_after_some_progress():
    images, labels = torch.full((1, 1, 2, 2), 0.5), torch.zeros(1).long()

    def shelf(points):
        lead = 2 - (100 * (points - 0.5).square().sum((1, 2, 3))).clamp_max(1)
        return torch.stack([lead, 0 * lead], 1)

    search = searching(shelf, images, Goal.untargeted(labels, 2), "linf", [0.3])
    resolve("apgd-ce:steps=50").run(search)
    assert search.model.passes > 2 * 50


@pytest.mark.parametrize(
    ("left", "given_up_at"),
    [
        pytest.param(lambda done: 9 - done / 10_000, 200, id="slow and steady"),
        pytest.param(lambda done: 10 - done / 101, None, id="on course"),
        pytest.param(lambda done: 9.0, None, id="plateau"),
        pytest.param(lambda done: 10 - done / 10_000, None, id="next to no progress"),
    ],
)
def test_a_blind_search_is_given_up_only_on_evidence(left, given_up_at, linear):
    rows = torch.tensor([3])
    patience = Patience(untargeted(linear, "linf", [0.1]), rows, torch.tensor([10.0]), budget=1000, least=0)
    verdicts = [done for done in patience.checks if patience.hopeless(done, rows, torch.tensor([left(done)]))]
    assert min(verdicts, default=None) == given_up_at


def test_autoattack_on_a_random_model_is_apgd_alone(linear):
    search = untargeted(linear, "linf", [1e-6], draws=2)
    before = search.model.passes
    resolve("autoattack:steps=5").run(search)
    attacks, passes_per_draw = 2, 5 * 2 + 1
    assert search.model.passes - before == attacks * passes_per_draw * search.model.draws * len(linear.images)


@pytest.mark.parametrize("name", ["square:queries=50", "fab:steps=5", "fgsm"])
def test_a_failure_of_the_quick_copy_alone_is_not_counted(name, linear):
    search = untargeted(linear, "linf", [1e-6], quick=lambda images: -linear(images))
    resolve(name).run(search)
    assert all(survivors(search))


@quick
@given(norm=st.sampled_from(list(NORMS)), share=st.floats(-0.5, 0.5), seed=st.integers(0, 100))
def test_the_shortest_move_gains_what_is_asked_and_no_shorter_one_does(norm, share, seed):
    norm, dice = NORMS[norm], torch.Generator().manual_seed(seed)
    points = (torch.rand(5, 2, 6, 6, generator=dice) * 1.4 - 0.2).clamp(0, 1).double()
    gradient = torch.randn(points.shape, generator=dice).double()
    gain = share * gradient.abs().sum((1, 2, 3)) / 2
    move = shortest_move(norm, points, gradient, gain)
    assert torch.allclose((move * gradient).sum((1, 2, 3)), gain, atol=1e-6)
    assert -1e-12 <= (points + move).min() <= (points + move).max() <= 1 + 1e-12
    best = norm.project(points + 100 * gradient * per_image(gain.sign(), points), points, 0.99 * norm.size(move))
    assert (((best - points) * gradient).sum((1, 2, 3)).abs() <= gain.abs() + 1e-9).all()


def test_an_l1_step_fills_the_steepest_pixels_that_can_move():
    points, gradient = torch.tensor([[[[1.0, 0.75, 0.5, 0.5]]]]), torch.tensor([[[[9.0, 3, -2, 1]]]])
    assert ascend(NORMS["l1"], points, gradient, torch.tensor([0.5])).flatten().tolist() == [1, 1, 0.25, 0.5]


@pytest.mark.parametrize("length", [0.5, 300, 1e6])
def test_an_l1_step_of_any_length_is_the_best_that_a_linear_program_finds(length):
    dice = torch.Generator().manual_seed(0)
    points = (torch.rand(1, 3, 30, 30, generator=dice) * 2 - 0.5).clamp(0, 1).double()
    gradient = torch.randn(points.shape, generator=dice).double()
    slope, room = gradient.abs().flatten().numpy(), (1 - points).where(gradient > 0, points).flatten().tolist()
    best = optimize.linprog(-slope, [[1] * len(slope)], [length], bounds=[(0, most) for most in room])
    move = ascend(NORMS["l1"], points, gradient, torch.tensor([length])) - points
    assert float((move * gradient).sum()) == pytest.approx(-best.fun)


@pytest.mark.parametrize("norm", NORMS)
def test_square_pauses_and_starts_from_given_points(norm, linear):
    eps = float(distances(linear, norm).min()) / 2
    search = untargeted(linear, norm, [eps])
    square = Square(search, search.standing())
    square.run_until(5)
    early = square.lowest[::2]
    square.keep(torch.arange(0, len(square.rows), 2))
    square.run_until(60)
    assert (square.lowest < early).float().mean() > 0.8
    assert (search.size(square.rows, square.points) <= eps + 1e-6).all()
    assert torch.allclose(search.goal[square.rows].margin(linear(square.points)), square.lowest, atol=1e-4)

    later, passes = Square(search, square.rows, start=square.points, queries=500), search.model.passes
    later.run_until(501)
    assert search.model.passes - passes == len(square.rows)
    assert torch.allclose(later.lowest, square.lowest, atol=1e-4)


@pytest.mark.parametrize(("norm", "grid"), [("linf", [0.1, 0.2]), ("l2", [1.5, 2.0]), ("l1", [15.0, 20.0])])
def test_square_takes_a_broken_image_down_the_grid(norm, grid, linear):
    search = untargeted(linear, norm, grid)
    Square(search, search.standing()).run_until(300)
    assert not len(search.standing())


@pytest.mark.parametrize(
    ("spec", "given", "name"),
    [
        ("PGD", {}, "pgd"),
        ("apgd", {}, "apgd-ce"),
        ("pgd:patient=True", {}, "pgd:patient=true"),
        ("square:patient=false", {}, "square"),
        ("APGD_T", {"targets": 3}, "apgd-t:targets=3"),
        ("pgd:restarts=5:step=1/10:steps=50", {}, "pgd:steps=50:step=0.1"),
        ("pgd:steps=50:loss=Plain_CE", {"steps": 30}, "pgd:steps=30:loss=plain-ce"),
    ],
)
def test_names_are_canonical(spec, given, name):
    method = resolve(spec, **given)
    assert method.name == name
    assert resolve(name) == method


@pytest.mark.parametrize(
    ("spec", "fix"),
    [
        ("pdg", "use one of auto, fgsm"),
        ("pgd:iterations=3", "it takes steps, step, loss, restarts"),
        ("pgd:patient=very", "true or false"),
        ("pgd:50", "name=value"),
        ("pgd:steps=0", "whole number"),
        ("pgd:steps=2.5", "whole number"),
        ("cw:steps=many", "whole number"),
        ("pgd:step=1/0", "above 0"),
        ("pgd:step=2/255", "share of eps"),
        ("pgd:loss=hinge", "margin or dlr"),
        ("square:area=2", "at most 1"),
        ("missing.py:attack", "does not exist"),
        (3, "give a name"),
        (lambda images: images, "model, images, labels, eps"),
        (lambda model, images, labels, eps, rate: images, "rate"),
    ],
)
def test_a_bad_name_or_setting_is_refused_with_the_fix(spec, fix):
    with pytest.raises(InputError, match=fix):
        resolve(spec)


def test_a_setting_that_the_norm_would_ignore_is_refused(linear):
    with pytest.raises(InputError, match="only in L2"):
        resolve("cw:searches=3").run(untargeted(linear, "linf", [0.1]))


def test_every_setting_shows_in_the_description():
    for name, kind in BUILT_IN.items():
        for key in kind.model_fields:
            changed = resolve(name, **{key: {"loss": "margin", "area": 0.5, "gamma": 0.5, "patient": True}.get(key, 7)})
            assert changed.describe(NORMS["l2"]) != resolve(name).describe(NORMS["l2"]), changed.name


def test_only_one_step_counts_as_single_step():
    assert [name for name in BUILT_IN if resolve(name).single_step] == ["fgsm"]
    assert resolve("pgd:steps=1").single_step


def signed_step(model, images, labels, eps, stretch=1.0):
    images.requires_grad_()
    (gradient,) = torch.autograd.grad(functional.cross_entropy(model(images), labels), images)
    return images + stretch * eps * gradient.sign()


@pytest.mark.parametrize("stretch", [1, 1 + 5e-5])
def test_a_plug_in_is_judged_and_its_passes_are_counted(stretch):
    linear = Linear(classes=2)
    search = untargeted(linear, "linf", [linear.eps])
    resolve(signed_step, stretch=stretch).run(search)
    assert survivors(search) == linear.survivors
    assert (search.rejected, search.model.passes) == (0, 4 * len(linear.images))


@pytest.mark.parametrize("stretch", [2, torch.nan, torch.inf])
def test_points_beyond_eps_are_rejected(stretch, linear):
    search = untargeted(linear, "linf", [0.05, 0.1])
    resolve(signed_step, stretch=stretch).run(search)
    assert all(survivors(search))
    assert search.rejected == 2 * len(linear.images)


def test_a_plug_in_cannot_leave_the_box_or_change_the_images(linear):
    search = untargeted(linear, "linf", [1.0])
    before = search.images.clone()
    resolve(lambda model, images, labels, eps: images.add_(0.9)).run(search)
    assert search.rejected == len(before)
    assert torch.equal(search.images, before)


def test_a_plug_in_gets_what_it_declares_and_one_radius_at_a_time(linear):
    calls = []

    def curious(model, images, labels, eps, *, norm, target, wanted, seed):
        assert not model.training
        assert isinstance(seed, int)
        assert torch.equal(target, (labels + 1) % 3)
        calls.append((norm, eps, len(images), int(wanted.sum())))
        return images

    search = searching(linear, linear.images, goal_for("targeted", linear.labels, 3), "l2", [0.25, 0.5])
    resolve(curious).attack(search, torch.arange(3), search.radii[[2, 1, 2]])
    assert calls == [("l2", 0.25, 1, 1), ("l2", 0.5, 2, 2)]


@pytest.mark.parametrize("result", [lambda images: images[0], lambda images: None, lambda images: 1 / 0])
def test_a_faulty_plug_in_is_named(result, linear):
    def faulty(model, images, labels, eps):
        return result(images)

    with pytest.raises(InputError, match="plug-in faulty"):
        resolve(faulty).run(untargeted(linear, "linf", [0.1]))


def test_a_plug_in_gets_large_photos_a_few_at_a_time():
    linear, counts = Linear(classes=2, count=25, shape=(1, 224, 224)), []

    def counting(model, images, labels, eps):
        counts.append(len(images))
        return signed_step(model, images, labels, eps)

    result = brinell.attack(linear, *linear.data, linear.eps, method=counting, device="cpu")
    assert (counts, result.robust().tolist()) == ([10, 10, 5], linear.survivors)


def test_a_setting_of_a_plug_in_is_not_taken_for_an_option_of_the_same_name(linear):
    given = []

    def shake(model, images, labels, eps, std=0.1, queries=1, target=None):
        given.append((std, queries))
        return images

    with pytest.raises(InputError, match="std= is both an option of attack and a parameter of shake"):
        brinell.attack(linear, *linear.data, 0.1, method=shake, std=0.5)
    options = {"std": 1, "queries": 7, "target": 0, "access": "white-box"}
    brinell.attack(linear, *linear.data, 0.1, method=functools.partial(shake, std=0.5), **options)
    assert given == [(0.5, 7)]


def test_the_name_of_a_plug_in_holds_no_comma():
    assert resolve(signed_step, stretch=(1, 2)).name == "signed_step:stretch=(1; 2)"


def test_two_lambdas_are_two_attacks():
    linear = Linear(classes=2)
    methods = [lambda model, images, labels, eps: images, lambda *given: signed_step(*given)]
    idle, useful = brinell.attack(linear, *linear.data, linear.eps, method=methods).by_attack.values()
    assert idle.isinf().all()
    assert useful.isinf().tolist() == linear.survivors


def test_a_plug_in_is_known_by_its_code(tmp_path):
    described = set()
    for body in ("images", "images + eps"):
        (file := tmp_path / "mine.py").write_text(f"def push(model, images, labels, eps, n=1):\n    return {body}\n")
        method = resolve(f"{file}:push:n=2")
        assert method.name == "push:n=2"
        described.add(method.describe(NORMS["linf"]))
    described |= {resolve(functools.partial(signed_step, stretch=x)).describe(NORMS["linf"]) for x in (1, 1, 2)}
    assert len(described) == 4


def test_an_entry_point_adds_a_name_and_replaces_none(tmp_path, monkeypatch):
    (package := tmp_path / "extra-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: extra\nVersion: 1\n")
    entries = [f"{name} = {__name__}:signed_step" for name in ("my_step", "pgd")]
    (package / "entry_points.txt").write_text("\n".join(["[brinell.attacks]", *entries, "lost = no_such_module:f"]))
    monkeypatch.syspath_prepend(tmp_path)
    linear = Linear(classes=2)
    resolve("My-Step").run(search := untargeted(linear, "linf", [linear.eps]))
    assert survivors(search) == linear.survivors
    assert isinstance(resolve("pgd"), BUILT_IN["pgd"])
    with pytest.raises(InputError, match="lost cannot be loaded"):
        resolve("lost")


@pytest.fixture(scope="module")
def convnet():
    """Trained on blurred patterns, so that its margins vary as a real model's do."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        labels = torch.arange(300) % 10
        patterns = functional.interpolate(torch.rand(10, 3, 3, 3), size=10, mode="bilinear")
        images = (patterns[labels] + 0.2 * torch.randn(300, 3, 10, 10)).clamp(0, 1)
        network = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 10)
        )
        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        for _ in range(60):
            optimiser.zero_grad()
            functional.cross_entropy(network(images), labels).backward()
            optimiser.step()
    return network.eval().requires_grad_(False), images[:60], labels[:60]


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.105), ("l2", 1.2), ("l1", 6.0)])
@pytest.mark.parametrize("name", ["apgd-ce", "apgd-t:targets=2", "fab:targets=1", "square:queries=300"])
def test_as_strong_as_autoattacks_own(name, norm, eps, convnet):
    network, images, labels = convnet
    method = resolve(name)
    eps *= 1 if method.needs_gradients else {"linf": 1, "l2": 1.7, "l1": 1.3}[norm]
    peer = AutoAttack(network, eps=eps, norm=norm.capitalize(), seed=0, device="cpu")
    peer.attacks_to_run = [method.family.replace("fab", "fab-t")]
    peer.apgd.n_restarts, peer.square.n_queries = 1, 300
    peer.apgd_targeted.n_target_classes, peer.fab.n_target_classes = 2, 1
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        points, _ = peer.run_standard_evaluation(images, labels, batch_size=len(images))
    theirs = network(points).argmax(1) == labels

    method.run(search := searching(network, images, Goal.untargeted(labels, 10), norm, [eps]))
    ours = search.level > 0
    assert 3 < theirs.sum() < 57
    assert ours.sum() - theirs.sum() <= 2 * (ours != theirs).sum() ** 0.5
    assert_sound(search, network, eps)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("name", BRIEF)
def test_cuda_finds_what_the_cpu_finds(name, norm):
    linear = Linear(classes=2, shape=(1, 3, 4))
    eps = telling_eps(distances(linear, norm))
    resolve(BRIEF[name]).run(on_cpu := untargeted(linear, norm, [eps]))
    goal = Goal.untargeted(linear.labels.cuda(), 2)
    resolve(BRIEF[name]).run(on_gpu := searching(linear.cuda(), linear.images.cuda(), goal, norm, [eps], device="cuda"))
    assert abs(len(on_gpu.standing()) - len(on_cpu.standing())) <= (2 if name == "square" else 0)
