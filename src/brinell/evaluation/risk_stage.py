"""Searches for the costly errors. An attacker picks the error that pays, not the nearest one."""

import dataclasses
import hashlib
from functools import partial

import torch
from torch import Tensor

from brinell.attacks.eight_bit import EightBit
from brinell.attacks.lineup import run_attacks
from brinell.core.batch import Batch
from brinell.core.goal import Goal
from brinell.evaluation.attack_stages import AttackStage
from brinell.evaluation.case_capture import aside, capture_attacks
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Task, Work, per_shard
from brinell.store.risk_records import (
    SEARCHED,
    SEVERE,
    SEVERE_SEARCH,
    Costs,
    RiskHeader,
    severe_measures,
)


def risk_header(setup: Setup) -> RiskHeader:
    config, costs = setup.config, setup.costs
    targets = _severe_targets(setup, costs) if costs and "adversarial" in config.only else None
    return RiskHeader(costs=costs, severe_targets=targets, exposure=config.exposure, severe_limit=config.severe_limit)


def risk_tasks(setup: Setup, _so_far: SoFar) -> list[Task]:
    header = risk_header(setup)
    if not (header.costs and header.severe_targets):
        return []
    return per_shard(setup, SEVERE_SEARCH, partial(_search_severe, header.costs))


def _severe_targets(setup: Setup, costs: Costs) -> str | None:
    """Milder severities, and classes that no test image has, change nothing that is searched."""
    digest, any_severe = hashlib.sha256(), False
    for label in sorted({*map(setup.test.label, range(len(setup.test)))}):
        row = costs.row(label, len(setup.labelling.classes))
        digest.update(bytes(severity * (severity >= SEVERE) for severity in row))
        any_severe |= max(row) >= SEVERE
    return digest.hexdigest() if any_severe else None


def _search_severe(costs: Costs, work: Work) -> None:
    _SevereStage(**vars(work)).search_severe(costs)


class _SevereStage(AttackStage):
    def search_severe(self, costs: Costs) -> None:
        """Each severity starts from the failures of the search before it, which wanted more classes."""
        labels, threat = self.batch.labels, self.setup.threat
        known = [self.so_far.attacked[position] for position in self.batch.ids]
        nearest = labels.new_tensor([row.distance for row in known], dtype=torch.float64)
        answer = labels.new_tensor([row.prediction for row in known])
        rows = {label: costs.row(label, threat.model.class_count) for label in set(labels.tolist())}
        severities = labels.new_tensor([rows[label] for label in labels.tolist()], dtype=torch.int8)
        # A mild error on the clean image can be made a severe one too.
        start, distance = answer.where((nearest == 0) & (answer >= 0), labels), nearest.clone()
        for severity in SEARCHED:
            wanted = severities >= severity
            reached = wanted.gather(1, answer.clamp_min(0)[:, None])[:, 0] & (answer >= 0) & distance.isfinite()
            # A search for the user's own targets says nothing about other wrong answers.
            unsettled = ~reached & distance.isfinite() | bool(threat.wanted and severity == SEVERE)
            open_rows = (wanted.any(1) & unsettled).nonzero()[:, 0]
            distance = distance.where(reached, torch.inf)
            if len(open_rows):
                self._aim(open_rows, Goal.towards(start, wanted), severity, distance, answer, nearest)
            for name, values in zip(severe_measures(severity), (distance, answer), strict=True):
                self._measure(name, values)

    def _aim(self, rows: Tensor, goal: Goal, severity: int, distance: Tensor, answer: Tensor, nearest: Tensor) -> None:
        """Update `distance`, `answer` and `nearest` in place with what a search of these rows finds."""
        threat = self.setup.threat
        # The engine alone, unless the user chose other attacks in its place.
        threat = dataclasses.replace(threat, methods=()) if threat.auto else threat
        search = threat.search(self.batch.images[rows], goal[rows], self.seed + severity)
        search.stay_below(distance[rows])
        run_attacks(threat, search, lambda share: self.on_progress((severity - SEVERE + share) / len(SEARCHED)))
        found = search.broken()
        found = found[search.distance[found] < distance[rows[found]]]
        distance[rows[found]], answer[rows[found]] = search.distance[found], search.prediction[found]

        batch = Batch([self.batch.ids[row] for row in rows.tolist()], self.batch.images[rows], self.batch.labels[rows])
        searched = dataclasses.replace(self, batch=batch)

        # A failure that the main search missed belongs in its curve too.
        closer = found[search.distance[found] < nearest[rows[found]]]
        if threat.auto and threat.config.success == "untargeted" and len(closer):
            nearest[rows[closer]] = search.distance[closer]
            searched._record_failures(search, closer.tolist())
        if threat.config.cases:
            with aside(threat.model):
                capture_attacks(searched, search, EightBit(search, found), found.tolist(), f"of severity {severity}")
