"""Signs of masking or randomness that show without any trial, and what the attacks that ran did about them."""

from collections.abc import Iterator

from torch import Tensor

from brinell.attacks.threat import Threat
from brinell.core.search import Search
from brinell.findings import Finding

# From this margin every rival's float32 probability is 0, and so is the gradient of the cross-entropy.
_SATURATED_MARGIN, _SATURATED_SHARE = 100, 0.1
_REPEATED_FAILURES = 12


class Symptoms:
    """Make one before the attacks run, and ask it afterwards."""

    def __init__(self, threat: Threat, search: Search) -> None:
        self._threat, self._search, self._model = threat, search, search.model
        self._undefined, self._blocked = self._model.undefined_gradients, self._model.blocked_batches
        self._by_gradient = threat.auto or any(method.needs_gradients for method in threat.methods)

    def findings(self, queries: Tensor | None = None) -> Iterator[Finding]:
        """`queries` holds what each image has cost an outsider, and grows by what is asked here."""
        yield from self._varying_scores(queries)
        if self._model.access != "white-box":
            return
        if self._model.stand_in is None:
            yield Finding(
                kind="missing",
                found=f"No gradient could be had: {self._model.source}.",
                done="The attack was a random search (Square): true accuracy under attack may be far lower.",
                doubt=bool(len(self._search.standing())),
            )
        elif self._by_gradient:
            yield from self._faulty_gradients()

    def _varying_scores(self, queries: Tensor | None) -> Iterator[Finding]:
        if self._model.draws > 1:
            averaged = "Gradients" if self._by_gradient and self._model.stand_in else "Scores"
            yield Finding(
                kind="random",
                found="The model is random: one image gets different scores from call to call.",
                done=f"{averaged} were averaged over {self._model.draws} draws (EOT). An image counts as broken only "
                "if it then failed on most of some fresh draws; an attacker who may try again wins more often.",
            )
        elif self._model.unstable or not self._failures_repeat(queries):
            yield Finding(
                kind="unstable",
                found="One image's scores change with the rest of its batch, or now and then at random.",
                done="No verdict here can be relied on: test the model without that behaviour.",
                doubt=True,
            )

    def _failures_repeat(self, queries: Tensor | None) -> bool:
        search, cap = self._search, self._threat.queries
        rows = search.shuffled(search.broken())[:_REPEATED_FAILURES]
        if queries is not None and cap is not None:
            rows = rows[queries[rows] < cap]
            queries[rows] += 1
        return not len(rows) or bool(search.goal[rows].reached(self._model.draw(search.adversarial[rows])).all())

    def _faulty_gradients(self) -> Iterator[Finding]:
        model, threat = self._model, self._threat
        if model.blocker or model.blocked_batches > self._blocked:
            transfer = ", and also attacked the network without it to transfer the failures"
            yield Finding(
                kind="blocked",
                found=f"Gradients are masked by {model.blocker or 'a step that only some inputs reach'}.",
                done=f"Brinell took them straight through that step{transfer if model.bare and threat.auto else ''}.",
            )
        if model.undefined_gradients > self._undefined:
            yield Finding(
                kind="nan",
                found="Some gradients were NaN or infinite.",
                done="They were taken again just inside the pixel range, and what stayed undefined was left out.",
            )
        margins = self._search.clean_margin[self._search.attacked]
        if (margins > _SATURATED_MARGIN).sum() > _SATURATED_SHARE * len(margins):
            answered = threat.auto or any(method.scale_free for method in threat.methods)
            yield Finding(
                kind="saturated",
                found="The scores are so large that the usual loss, cross-entropy, has no gradient on many images.",
                done="Brinell's losses do not depend on the scale of the scores."
                if answered
                else "The chosen attack may have stalled on them: add auto.",
                doubt=not answered and bool(len(self._search.standing())),
            )
