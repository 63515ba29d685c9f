"""Compute the figures of unknown inputs."""

import numpy as np
from scipy import special

from brinell.analysis.statistics import auroc, share_of
from brinell.analysis.unknown.layout import Unknown, UnknownFigures
from brinell.store.run import Answers, Array, Run


def unknown_figures(run: Run) -> UnknownFigures:
    return UnknownFigures(ood={name: _unknown(run, name) for name in run.header.ood})


def unknown_cautions(figures: UnknownFigures) -> list[str]:
    return []


def unknown_gaps(run: Run) -> list[str]:
    """What was not tested."""
    gaps = [] if run.header.ood else ["Unknown inputs (they need --ood, and a place in --only)."]
    return [*gaps, "Whether the test images were kept out of training."]


def _unknown(run: Run, name: str) -> Unknown:
    known, unknown = _scores(run.clean), _scores(run.ood[name])
    area, interval = auroc(known, unknown)
    threshold = special.logit(run.header.confidence)
    return Unknown(
        data=run.header.ood[name],
        threshold=run.header.confidence,
        confident=share_of(unknown >= threshold),
        known_confident=share_of(known >= threshold),
        auroc=area,
        auroc_interval=interval,
    )


def _scores(answers: Answers) -> Array:
    """No answer is the least confident one."""
    return np.where(np.isnan(answers.log_odds), -np.inf, answers.log_odds)
