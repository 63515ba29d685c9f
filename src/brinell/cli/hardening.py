"""The outcome of a hardening on standard output."""

import shlex
from pathlib import Path

from brinell.analysis.summary import Summary
from brinell.api.before_after import Trial
from brinell.api.harden import Hardened
from brinell.cli.comparison import show_comparison
from brinell.cli.status import DONE, INCONCLUSIVE
from brinell.cli.terminal import show_table, table_of
from brinell.eps import SCALES, format_eps, headline_eps
from brinell.report.natural.wording import worst_point
from brinell.report.wording import percent
from brinell.training.records import Training
from brinell.training.wording import account, robust_title

_UNTESTED = (
    "These figures chose the checkpoint, and come from a test like the training's own, so they flatter. "
    "Add --test DATA to the same command for a comparison by the full engine; it does not train again."
)
_A_DEGREE = (
    "Robustness is a degree: it costs clean accuracy, fades beyond the radius, and seldom carries over to another norm."
)


def conclude_hardening(hardened: Hardened) -> int:
    """Print what was done and what it changed, and return the exit status."""
    own, other, training = hardened.trained_norm, hardened.other_norm, hardened.training
    closing = [*(f"Caution: {caution}" for caution in hardened.cautions), *_files(hardened)]
    if own is None or other is None:
        show_table(table_of(_held_out_rows(training)), [*account(training), _UNTESTED, _A_DEGREE, *closing])
        return DONE
    show_comparison(own.comparison)
    page = f"In the other norm: {other.comparison.page}"
    show_table(table_of(_test_rows(training, own, other)), [*account(training), _A_DEGREE, *closing, page])
    return DONE if all(trial.after.summary.status == "done" for trial in (own, other)) else INCONCLUSIVE


def _held_out_rows(training: Training) -> list[list[str]]:
    history = training.history
    assert history
    assert history.chosen
    titles = {"clean": "Clean", "robust": robust_title(training.recipe), "bad_photos": "Bad photos"}
    rows = [[f"On {training.images.held_out:,} held-out training images", "Before", "After"]]
    for name, title in titles.items():
        shares = [getattr(scores, name) for scores in (history.start, history.chosen.scores)]
        rows += [[title, *map(percent, shares)]] if title and None not in shares else []
    return rows


def _test_rows(training: Training, own: Trial, other: Trial) -> list[list[str]]:
    before, after, elsewhere = own.before.summary, own.after.summary, other.after.summary.adversarial
    assert elsewhere
    other_eps = headline_eps(elsewhere.attack.eps, elsewhere.attack.norm, min(after.model.input[1:]))
    rows = [
        [f"Accuracy on {after.clean.total:,} test images", "Before", "After"],
        ["Clean", percent(before.clean.accuracy), percent(after.clean.accuracy)],
        _attack_row(own, training.recipe.eps, ""),
        *_certified_rows(own, training.recipe.eps),
        _attack_row(other, other_eps, " (not trained for)"),
    ]
    for name in filter(after.natural.__contains__, training.recipe.corruptions):
        worst = (percent(worst_point(summary.natural[name]).accuracy) for summary in (before, after))
        rows.append([f"{after.natural[name].title}, at its worst", *worst])
    return rows


def _attack_row(trial: Trial, eps: float, remark: str) -> list[str]:
    def bound(summary: Summary) -> str:
        assert summary.adversarial
        return f"at most {percent(next(point.accuracy for point in summary.adversarial.curve if point.eps == eps))}"

    assert trial.after.summary.adversarial
    title = f"{SCALES[trial.after.summary.adversarial.attack.norm].title} attack at {format_eps(eps)}{remark}"
    return [title, bound(trial.before.summary), bound(trial.after.summary)]


def _certified_rows(trial: Trial, eps: float) -> list[list[str]]:
    """One row, after training with noise or for bounds."""
    bounds = [
        f"at least {percent(point.accuracy)}"
        for summary in (trial.before.summary, trial.after.summary)
        if (proved := summary.smoothed or summary.certified)
        for point in proved.curve
        if point.eps == eps
    ]
    whose = ", when smoothed" if trial.after.summary.smoothed else ""
    return [[f"Certified at {format_eps(eps)}{whose}", *bounds]] if len(bounds) == 2 else []


def _files(hardened: Hardened) -> list[str]:
    loading, record = hardened.loading, hardened.training.model
    lines = []
    if isinstance(loading.model, str | Path) and loading.model != str(hardened.onnx):
        weights = ["--weights", hardened.weights] if loading.options["weights"] else []
        lines.append(f"New model, with the same options as the old: {shlex.join(map(str, [loading.model, *weights]))}")
    elif hardened.model is not None:
        into = (
            "brinell.training.group_norm.with_group_norm(model)" if hardened.training.recipe.group_norm else "the model"
        )
        lines.append(f"Weights, to load into {into}: {hardened.weights}")
    if hardened.onnx:
        remarks = [
            *(["it holds the mean and std"] if record.mean or record.std else []),
            *([f"{record.preprocess} must still run in front"] if record.preprocess else []),
        ]
        lines.append(f"New model as ONNX: {hardened.onnx}" + (f" ({'; '.join(remarks)})" if remarks else ""))
    return lines
