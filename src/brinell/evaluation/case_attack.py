"""Attack a library's images afresh. An old perturbation says little about a retrained model; a new one says more."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from brinell.attacks.lineup import run_attacks
from brinell.attacks.threat import Threat
from brinell.attacks.warm_start import warm_start
from brinell.core.batch import derive_seed
from brinell.evaluation.case_replay import Loaded, Replayer
from brinell.evaluation.case_verdicts import as_images
from brinell.findings import Finding
from brinell.models.isolation import seed_model
from brinell.progress import OnProgress, OnShare
from brinell.store.case_records import ADVERSARIAL
from brinell.store.library import Entry


class Afresh(NamedTuple):
    distances: dict[int, float]
    """By case, that of the closest failure found within its eps: 0 if wrong when clean, inf if there is none."""
    findings: list[Finding]


def attack_afresh(replayer: Replayer, on_progress: OnProgress) -> Afresh:
    """Each within the norm, eps and criterion of its case."""
    afresh, total = Afresh({}, []), sum(entry.case.test == ADVERSARIAL for entry in replayer.entries)
    for threat, entries in _by_threat(replayer):
        for loaded in replayer.load(entries):
            done, size = len(afresh.distances), len(loaded.entries)

            def report(share: float, done: int = done, size: int = size) -> None:
                on_progress("attacking afresh", done + share * size, total)

            _attack(replayer, threat, loaded, afresh, report)
            report(1)
    return afresh


def _by_threat(replayer: Replayer) -> Iterator[tuple[Threat, list[Entry]]]:
    setup, groups = replayer.setup, defaultdict(list)
    for entry in replayer.entries:
        if entry.case.test == ADVERSARIAL:
            groups[entry.case.norm, entry.case.eps].append(entry)
    for (norm, eps), entries in groups.items():
        config = setup.config.model_copy(update={"norm": norm, "eps": (eps,)})
        yield dataclasses.replace(setup.threat, config=config), entries


def _attack(replayer: Replayer, threat: Threat, loaded: Loaded, afresh: Afresh, on_progress: OnShare) -> None:
    seed = derive_seed(threat.config.seed, "afresh", loaded.entries[0].case.id)
    seed_model(threat.model.device, seed)
    search = threat.search(as_images(loaded.clean, threat.model), loaded.goal, seed)
    rivals = loaded.goal.labels.new_tensor([replayer.output(entry, entry.case.prediction) for entry in loaded.entries])
    warm_start(search, as_images(loaded.failing, threat.model), rivals)
    afresh.findings.extend(run_attacks(threat, search, on_progress, distances=True).findings)
    afresh.distances.update(zip((entry.number for entry in loaded.entries), search.distance.tolist(), strict=True))
