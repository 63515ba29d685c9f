"""What the checklist and the list of gaps say about proof."""

from brinell.store.run import Run


def certification_answer(run: Run) -> tuple[bool, str]:
    return False, "No lower bound was proved, so accuracy under attack is only an upper bound."


def certified_gaps(run: Run) -> list[str]:
    return ["Proof of robustness: an image that survived this search may still be breakable."]
