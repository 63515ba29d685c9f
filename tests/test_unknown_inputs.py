"""Detectors, their figures and the recommended threshold."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve
from torch import nn

import brinell
from benchmarks.unknown import reference_scores
from brinell.analysis.unknown.rejection import conformal_threshold, known_parts, unknown_parts
from brinell.analysis.unknown.scores import scores_of, separation
from brinell.evaluation import detectors
from brinell.ood.features import fit_detector
from brinell.ood.generated import GENERATORS
from brinell.report.unknown import wording
from brinell.store.database import open_store
from brinell.store.run import read_run

SCORES = st.lists(st.integers(-5, 30), min_size=1, max_size=60).map(lambda values: np.array(values, float))
FROM_FEATURES = {"knn", "rmds", "vim", "scale"}


class Case:
    """A small network, with test, training and unknown images."""

    def __init__(self, test=90, train=300):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Flatten(), nn.Linear(192, 20), nn.Softplus(), nn.Linear(20, 3)).eval()
        self.model.requires_grad_(False)
        self.model[3].weight *= 40
        images = torch.randint(64, 192, (test + train, 3, 8, 8)) / 255
        self.model[3].bias -= self.model(images).mean(0) - 2
        labels = self.model(images).argmax(1)
        self.test, self.train = (images[:test], labels[:test]), (images[test:], labels[test:])
        self.ood = {"wild": torch.randint(256, (50, 3, 8, 8)) / 255, "dark": torch.randint(128, (30, 3, 8, 8)) / 255}

    def evaluate(self, **options):
        usual = {"model": self.model, "data": self.test, "train": self.train, "ood": self.ood, "only": "ood"}
        return brinell.evaluate(**usual | options)

    def reference(self, images, k=50):
        features, training = (self.model[:3](each).double().numpy() for each in (images, self.train[0]))
        head = (part.double().numpy() for part in self.model[3].parameters())
        return reference_scores(features, training, self.train[1].numpy(), *head, k)


def stored(folder):
    with open_store(folder) as store:
        return read_run(store)


@pytest.fixture(scope="module")
def case():
    return Case()


@pytest.fixture(scope="module")
def whole(case, tmp_path_factory):
    return case.evaluate(out=tmp_path_factory.mktemp("run"), classes=["<i>cat", "dog", "fox"])


def test_separable_and_tied_scores():
    assert separation(np.linspace(30, 39, 20), np.linspace(41, 50, 20)).auroc == 1
    tied = separation(np.full(20, 7.0), np.full(9, 7.0))
    assert (tied.auroc, tied.fpr95_known_positive, tied.fpr95_unknown_positive) == (0.5, 1, 1)


def test_the_two_conventions_of_fpr95():
    found = separation(np.arange(1.0, 101), np.repeat([10.5, 200], 50))
    assert (found.fpr95_known_positive, found.fpr95_unknown_positive) == (0.5, 0.9)


@given(SCORES, SCORES)
def test_figures_match_scikit_learn(known, unknown):
    found, scores = separation(known, unknown), np.r_[known, unknown]
    is_unknown = np.arange(len(scores)) >= len(known)
    assert found.auroc == pytest.approx(roc_auc_score(is_unknown, scores))
    for ours, positive, sign in (
        (found.fpr95_unknown_positive, is_unknown, 1),
        (found.fpr95_known_positive, ~is_unknown, -1),
    ):
        false, true, _ = roc_curve(positive, sign * scores, drop_intermediate=False)
        assert ours == pytest.approx(false[true >= 0.95][0])


@given(st.integers(2, 120), st.integers(1, 60))
def test_a_conformal_threshold_rejects_the_largest_share_allowed(count, percent):
    """Over all choices of the fresh score among exchangeable ones."""
    scores = np.arange(count, dtype=float)
    rejected = sum(score > conformal_threshold(scores[scores != score], percent / 100) for score in scores)
    assert rejected == count * percent // 100


@given(st.integers(1, 200), st.integers(0, 5))
def test_no_image_serves_twice(count, seed):
    for parts in known_parts(np.arange(count), seed), unknown_parts(count, seed):
        assert sorted(np.concatenate(parts)) == list(range(count))


def test_every_score_matches_the_papers(case, whole):
    run = stored(whole.folder)
    for name, images in {"": case.test[0], **case.ood}.items():
        expected = case.reference(images)
        top = -expected["softmax"]
        expected["softmax"] = -np.log(top / (1 - top))
        assert [*expected] == [*whole.summary.ood_detection.scores]
        for detector, scores in expected.items():
            assert scores_of(run, detector, name) == pytest.approx(scores, rel=1e-3, abs=1e-3), detector


def test_the_recommendation_is_chosen_calibrated_and_scored_apart(case, whole):
    found, known = whole.summary.ood_detection.rejection, known_parts(np.arange(90), 0)
    good, parts = case.reference(case.test[0]), {name: unknown_parts(len(case.ood[name]), 0) for name in case.ood}
    bad = {name: case.reference(images) for name, images in case.ood.items()}

    def merit(detector):
        pairs = ((good[detector][known.choose], bad[name][detector][parts[name].choose]) for name in bad)
        return sum(roc_auc_score([0] * len(a) + [1] * len(b), [*a, *b]) for a, b in pairs)

    assert merit(found.detector) == pytest.approx(max(map(merit, good)))
    assert (found.known_chosen_on, found.calibrated_on, found.chosen_on) == (30, 30, {"wild": 25, "dark": 15})
    for detector, rule in found.rules.items():
        threshold = good[detector][known.calibrate].max()
        assert rule.good_rejected.count == rule.right_rejected == (good[detector][known.score] > threshold).sum()
        assert rule.caught["wild"].count == (bad["wild"][detector][parts["wild"].score] > threshold).sum()


def test_classes_and_mistakes(case, whole):
    found, (top, answers) = whole.summary.ood["wild"], case.model(case.ood["wild"]).double().softmax(1).max(1)
    names = ["<i>cat", "dog", "fox"]
    assert {forced.name: (forced.count, forced.confident) for forced in found.classes} == {
        names[label]: ((answers == label).sum(), (top[answers == label] >= 0.9).sum()) for label in answers.unique()
    }
    assert [mistake.position for mistake in found.most_confident] == top.topk(6).indices.tolist()
    page, shared = (whole.write_report(pictures=shown).read_text() for shown in (True, False))
    assert (page.count("data:image/png"), shared.count("data:image/png")) == (12, 0)
    assert "<i>cat" not in page
    assert all(text in page for text in ("known positive", "unknown positive", "Reject an input when"))


def test_one_pass_gives_answers_and_scores_and_leaves_the_answers_alone(case, whole, tmp_path):
    case.evaluate(train=None, only=[], out=tmp_path)
    run, plain = stored(whole.folder), stored(tmp_path)
    assert run.clean.log_odds.tolist() == plain.clean.log_odds.tolist()
    assert {piece.stage: piece.passes for piece in run.pieces} == {
        "clean": 90,
        "training images": 300,
        "unknown inputs: wild": 50,
        "unknown inputs: dark": 30,
    }


@pytest.mark.parametrize(("stage", "done"), [("training images", 300), ("unknown inputs: wild", 50)])
def test_a_resumed_run_fits_the_same_detectors_also_to_a_random_model(tmp_path, stage, done):
    case = Case(test=60, train=600)

    def noisy(images):
        return case.model(images + 0.02 * torch.randn_like(images))

    def interrupt(*progress):
        if progress[:2] == (stage, done):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        case.evaluate(model=noisy, out=tmp_path, on_progress=interrupt)
    resumed, straight = case.evaluate(model=noisy, out=tmp_path).summary, case.evaluate(model=noisy).summary
    assert resumed.reused
    assert resumed.ood_detection.scores.keys() > FROM_FEATURES
    assert (resumed.ood, resumed.ood_detection) == (straight.ood, straight.ood_detection)


def test_reject_can_change_but_the_training_images_cannot(case, tmp_path):
    case.evaluate(out=tmp_path)
    again = case.evaluate(out=tmp_path, reject=0.2).summary
    assert (again.reused, again.ood_detection.reject) == (4, 0.2)
    with pytest.raises(brinell.InputError, match="differs in its training images"):
        case.evaluate(out=tmp_path, train=tuple(part[1:] for part in case.train))


def test_the_fit_keeps_within_its_memory_and_ignores_the_limit(case, monkeypatch):
    monkeypatch.setattr(detectors, "_MOST_VALUES", 20 * 60)
    summary = case.evaluate(limit=10).summary
    assert (summary.ood_detection.features.fitted_on, summary.train_overlap.train.images) == (60, 300)


@pytest.mark.parametrize(("limit", "reject", "needed"), [(56, 0.05, "57"), (90, 0.01, "297"), (1, 0.5, "30")])
def test_too_few_test_images_get_no_threshold(case, limit, reject, needed):
    summary = case.evaluate(limit=limit, reject=reject).summary
    assert summary.ood_detection.rejection is None
    assert f"needs {needed} test images" in wording.sentences(summary)[1]


def test_a_small_unknown_set_is_only_scored(case):
    found = case.evaluate(ood=case.ood["wild"][:19], limit=57).summary.ood_detection.rejection
    assert (found.detector, found.chosen_on, found.rules["knn"].caught["unknown"].total) == ("softmax", {}, 19)


def test_training_images_never_calibrate(case):
    found = case.evaluate(train=case.test).summary.ood_detection
    assert "not in training" in found.no_rejection


def test_few_training_images_fit_no_covariance(case):
    found = case.evaluate(train=tuple(part[:15] for part in case.train)).summary.ood_detection
    assert found.left_out.keys() == {"rmds", "vim"}


def test_dead_and_repeated_features_change_no_mahalanobis_distance(case):
    training, features = case.model[:3](case.train[0]), case.model[:3](case.ood["wild"])
    padded = [torch.cat([rows, rows[:, :2], 0 * rows[:, :3]], 1) for rows in (training, features)]
    expected = fit_detector("rmds", training, case.train[1])(features)
    assert fit_detector("rmds", padded[0], case.train[1])(padded[1]) == pytest.approx(expected, abs=1e-6)


def test_nan_is_always_rejected(case, tmp_path):
    def model(images):
        return case.model(images.masked_fill(images.amax((1, 2, 3), keepdim=True) < 0.51, torch.nan))

    summary = case.evaluate(model=model, out=tmp_path).summary
    assert {rule.caught["dark"].rate for rule in summary.ood_detection.rejection.rules.values()} == {1}
    assert (summary.ood["dark"].classes, summary.ood["dark"].most_confident) == ([], [])


def test_without_a_set_generated_ones_stand_in(case):
    first, again, other = (case.evaluate(ood=None, train=None, seed=seed).summary for seed in (0, 0, 1))
    assert [name for name, unknown in first.ood.items() if unknown.generated] == [*GENERATORS]
    assert first.ood == again.ood
    assert all(first.ood[name].data.sha256 != other.ood[name].data.sha256 for name in GENERATORS)
    assert any("easy cases" in caution for caution in first.cautions)
    assert "--ood" in wording.next_steps(first)[0]
    assert all("--train" in first.ood_detection.left_out[name] for name in FROM_FEATURES)


@given(st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40), st.sampled_from([*GENERATORS]))
def test_generated_images_fit_any_model(channels, height, width, name):
    like = torch.rand(channels, height, width, generator=torch.Generator().manual_seed(0))
    made = GENERATORS[name](like, torch.Generator().manual_seed(1))
    assert made.shape == like.shape
    assert 0 <= made.min() <= made.max() <= 1


def test_shuffled_patches_are_the_images_own():
    like = torch.rand(3, 16, 24, generator=torch.Generator().manual_seed(0))
    made = GENERATORS["generated shuffled patches"](like, torch.Generator().manual_seed(1))
    before, after = (nn.functional.unfold(image, (2, 3), stride=(2, 3)).T.tolist() for image in (like, made))
    assert before != after
    assert sorted(before) == sorted(after)


def test_the_example_in_the_docs_applies_the_recommended_rule(case, whole, tmp_path, monkeypatch):
    summary = json.loads((whole.folder / "summary.json").read_text())
    example = (Path(__file__).parents[1] / "docs/reference/unknown-inputs.md").read_text().split("```python")[1]
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    for detector, rule in summary["ood_detection"]["rejection"]["rules"].items():
        summary["ood_detection"]["rejection"]["detector"] = detector
        Path("run/summary.json").write_text(json.dumps(summary))
        names = {"body": case.model[:3], "head": case.model[3], "train_images": case.train[0]}
        exec(example.split("```")[0], names := names | {"train_labels": case.train[1]})
        assert names["rejects"](case.ood["wild"])[unknown_parts(50, 0).score].sum() == rule["caught"]["wild"]["count"]
