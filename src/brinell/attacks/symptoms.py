"""Signs of gradient masking that show without any trial, whichever attack ran."""

from collections.abc import Iterator

from brinell.core.search import Search
from brinell.findings import Finding

# From this margin every rival's float32 probability is 0, and so is the gradient of the cross-entropy.
_SATURATED_MARGIN, _SATURATED_SHARE = 100, 0.1


def symptoms(search: Search, undefined_gradients: bool) -> Iterator[Finding]:
    model = search.model
    if model.stand_in is None:
        yield Finding(
            kind="missing",
            found=f"No gradient could be had: {model.source}.",
            done="The attack was a random search, which is weaker: true accuracy under attack may be far lower.",
            doubt=bool(len(search.standing())),
        )
    if model.blocker:
        transfer = ", and also attacked the network without it to transfer the failures" if model.bare else ""
        yield Finding(
            kind="blocked",
            found=f"Gradients are masked by {model.blocker}.",
            done=f"Brinell took them straight through that step{transfer}.",
        )
    if model.draws > 1:
        yield Finding(
            kind="random",
            found="The model is random: one image gets different scores from call to call.",
            done=f"Gradients were averaged over {model.draws} draws (EOT). An image counts as broken only if it then "
            "failed on most of some fresh draws; an attacker who may try again wins more often.",
        )
    if undefined_gradients:
        yield Finding(
            kind="nan",
            found="Some gradients were NaN or infinite.",
            done="They were taken again just inside the pixel range, and what stayed undefined was left out.",
        )
    margins = search.clean_margin[search.attacked]
    if model.stand_in is not None and (margins > _SATURATED_MARGIN).sum() > _SATURATED_SHARE * len(margins):
        yield Finding(
            kind="saturated",
            found="The scores are so large that the usual loss, cross-entropy, has no gradient on many images.",
            done="Brinell's losses do not depend on the scale of the scores.",
        )
