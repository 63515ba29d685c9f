"""The stages that attack: the main search, plain PGD for comparison, the audit and the wider search."""

import math

from torch import Tensor

from brinell.attacks.audit import audit, auditors, square_queries
from brinell.attacks.eight_bit import EightBit
from brinell.attacks.lineup import Outcome, run_attacks
from brinell.attacks.plain_pgd import plain_pgd
from brinell.attacks.vote import shares_held
from brinell.core.goal import Goal
from brinell.core.norms import NORMS, rescaled
from brinell.core.search import Search
from brinell.eps import headline_eps
from brinell.evaluation.case_capture import capture_attacks
from brinell.evaluation.task import Work, png, small_images
from brinell.store import records
from brinell.store.records import EXAMPLES, Attacked, AuditNotes, Measure, Picture, SearchNotes

_SEARCH_SHARE = 0.8


class AttackStage(Work):
    """Its methods are the stages."""

    def search(self) -> None:
        threat, search = self.setup.threat, self._search()
        outcome = self._run(search)
        if threat.confidence:
            self._other_side_of_threshold(search)
        self._record_failures(search, range(len(search.images)))
        if threat.config.success != "untargeted" or search.model.draws > 1:
            self._measure(records.COUNTS, search.attacked)
        if threat.methods:
            for name, distance in outcome.distances.items():
                self._measure(records.ALONE + name, distance)
        if search.model.draws > 1:
            self._measure(records.HELD_CLEAN, shares_held(search, search.images))

    def plain_pgd(self) -> None:
        config, batch = self.setup.config, self.batch
        eps, goal = headline_eps(config.eps, config.norm, min(batch.images.shape[2:])), self._goal()
        found = plain_pgd(self.setup.prepared.model, batch.images, goal, NORMS[config.norm], eps, self.seed)
        self._measure(records.PLAIN_PGD, found)

    def audit(self) -> None:
        search = self._search_below_known()
        queries = square_queries(search.model, masked=self.so_far.masked, small_images=small_images(self.setup))
        methods, images = auditors(search.model, queries), len(search.standing())
        self.piece.details = AuditNotes(
            images=images,
            survivors=len(self.so_far.survivors),
            found=audit(search, methods, self.on_progress),
            settings=" ".join(method.describe(search.norm) for method in methods),
        ).model_dump()
        # The figure of a named attack must stay that attack's own.
        if self.setup.threat.auto:
            self._record_failures(search, search.broken().tolist())

    def wider_search(self) -> None:
        search = self._search_below_known()
        self._run(search, wider=True)
        self._record_failures(search, search.broken().tolist())

    def _goal(self) -> Goal:
        return self.setup.threat.goal(self.batch.labels)

    def _search(self, goal: Goal | None = None) -> Search:
        return self.setup.threat.search(self.batch.images, goal or self._goal(), self.seed)

    def _search_below_known(self) -> Search:
        search = self._search()
        search.stay_below(search.radii.new_tensor([self.so_far.attacked[at].distance for at in self.batch.ids]))
        return search

    def _run(self, search: Search, *, wider: bool = False) -> Outcome:
        outcome = run_attacks(
            self.setup.threat,
            search,
            lambda share: self.on_progress(share * _SEARCH_SHARE),
            distances=True,
            wider=wider,
        )
        notes = SearchNotes(
            random_searched=outcome.random_searched, findings=outcome.findings, rejected=outcome.rejected
        )
        self.piece.details = notes.model_dump()
        return outcome

    def _other_side_of_threshold(self, search: Search) -> None:
        """Also search without the threshold if the criterion has it, and with it if not."""
        confident = search.goal.confidence is None
        other = self._search(self.setup.threat.wrong_answer(self.batch.labels, confident=confident))
        if confident:
            other.stay_below(search.distance)
        run_attacks(self.setup.threat, other)
        self._measure(records.WITH_THRESHOLD if confident else records.WITHOUT_THRESHOLD, other.distance)
        if not confident:
            search.take_over(other)

    def _measure(self, name: str, values: Tensor, rows: list[int] | range | None = None) -> None:
        numbers = values.double().tolist()
        self.piece.rows += [Measure(name, self.batch.ids[row], numbers[row]) for row in rows or range(len(numbers))]

    def _record_failures(self, search: Search, rows: list[int] | range) -> None:
        if not rows:
            return
        distances, answers = search.distance.tolist(), search.prediction.tolist()
        files, new_cases = EightBit(search, search.goal.labels.new_tensor(rows)), []
        as_files = files.distance.tolist()
        for row in rows:
            position = self.batch.ids[row]
            known = self.so_far.attacked.get(position)
            known_file = known.distance_8bit if known else math.inf
            self.piece.rows.append(Attacked(position, distances[row], min(as_files[row], known_file), answers[row]))
            if 0 < distances[row] < math.inf and as_files[row] <= known_file:
                new_cases.append(row)
        if self.setup.config.cases:
            capture_attacks(self, search, files, new_cases)
        if search.model.draws > 1:
            self._measure(records.HELD_ATTACKED, shares_held(search, search.adversarial), rows)
        # The run's easiest and hardest images are among those of its shards.
        broken = sorted(search.broken().tolist(), key=distances.__getitem__)
        for row in sorted({*broken[:EXAMPLES], *broken[-EXAMPLES:]}):
            clean, attacked = search.images[row], search.adversarial[row]
            difference = 0.5 + rescaled((attacked - clean)[None])[0] / 2
            self.piece.rows.append(Picture(self.batch.ids[row], png(clean), png(attacked), png(difference)))
