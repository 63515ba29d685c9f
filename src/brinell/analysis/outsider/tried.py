"""What the outsiders did to each image, read from a run."""

from dataclasses import dataclass

import numpy as np

from brinell.analysis.basics import attack_eps, attacked_images
from brinell.analysis.outsider.layout import BesideWhiteBox
from brinell.analysis.statistics import casts_doubt
from brinell.config.outsider import Access
from brinell.eps import format_eps, within
from brinell.findings import Finding
from brinell.store.outsider_records import BEFORE_BLACK_BOX, OutsiderMeasures
from brinell.store.run import Array, Run


@dataclass(frozen=True)
class Tried:
    """One outsider's images. Every array has an entry for each of `positions`."""

    positions: Array
    attacked: Array
    needed: Array
    """The queries up to a failure; inf where there was none, or the image was not attacked."""
    spent: Array


def tried_by_access(run: Run) -> dict[Access, Tried]:
    counted, found = attacked_images(run), {}
    for access in run.header.outsiders:
        positions, needed, spent = (run.measures[name] for name in OutsiderMeasures.of(access))
        attacked = counted[positions := positions.astype(int)]
        found[access] = Tried(positions, attacked, np.where(attacked, needed, np.inf), spent)
    return found


def white_box_sample(run: Run) -> Tried | None:
    """The outsiders of a white-box run as one, who needs the fewer queries on each image."""
    each = [*tried_by_access(run).values()]
    if run.header.access != "white-box" or not each:
        return None
    needed, spent = np.min([one.needed for one in each], 0), np.sum([one.spent for one in each], 0)
    return Tried(each[0].positions, each[0].attacked, needed, spent)


def beside_white_box(run: Run) -> BesideWhiteBox | None:
    if (sample := white_box_sample(run)) is None:
        return None
    white, black = sample.attacked & within(run.measures[BEFORE_BLACK_BOX], attack_eps(run)), np.isfinite(sample.needed)
    return BesideWhiteBox(
        attacked=int(sample.attacked.sum()),
        white_box=int(white.sum()),
        black_box=int(black.sum()),
        only_black_box=int((black & ~white).sum()),
    )


def outdone_by_queries(run: Run) -> list[Finding]:
    """An attacker who knows less should never do better."""
    beside, attack = beside_white_box(run), run.header.attack
    if not (beside and beside.only_black_box and attack and run.header.model.has_gradients):
        return []
    survivors, auto = beside.attacked - beside.white_box, "auto" in attack.names
    found = (
        f"At eps {format_eps(attack_eps(run) or 0)}, queries alone broke {beside.only_black_box} of {survivors} "
        "images that had withstood the white-box attack, which is a sign of masked gradients."
    )
    done = "They are counted" if auto else "The chosen attacks' figure leaves them out"
    advice = "add auto to --attacks" if not auto else "add --attacks auto,square to search every image by queries"
    doubt = casts_doubt(beside.only_black_box, survivors) and not attack.only_single_step
    return [Finding(kind="black-box", found=found, done=f"{done}, and others may fall too: {advice}.", doubt=doubt)]
