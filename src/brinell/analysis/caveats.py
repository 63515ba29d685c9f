"""What weakens a run's figures, and what it did not test."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from brinell.analysis.basics import image_side
from brinell.analysis.certified.checklist import certified_gaps
from brinell.analysis.certified.layout import CertifiedFigures
from brinell.analysis.natural.figures import natural_gaps
from brinell.analysis.statistics import shown_above
from brinell.analysis.summary import Adversarial, Audit, Summary
from brinell.analysis.unknown.figures import unknown_gaps
from brinell.eps import SCALES, format_eps, tiny_eps_note, usual_eps, within
from brinell.errors import some
from brinell.findings import rejected_text
from brinell.store.records import Header
from brinell.store.run import Run

_FEW_IMAGES = 100
_FAR_TOO_KIND = 0.1
_NAMED_FOR_TRAINING = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?)(?![a-z])", re.IGNORECASE)


def doubts(header: Header, adversarial: Adversarial | None) -> Iterator[str]:
    """The reasons why a run is inconclusive."""
    findings = adversarial.findings if adversarial else []
    if header.model.unstable and not findings:
        yield "The model's scores for one image change from batch to batch, so no verdict here can be relied on."
    yield from (str(finding) for finding in findings if finding.doubt)
    if adversarial is None or (audit := adversarial.audit) is None:
        return
    if "auto" not in adversarial.attack.names:
        yield from [_too_kind(audit)] if _far_too_kind(adversarial, audit) else []
    elif audit.significant and audit.most_left:
        advice = "" if adversarial.attack.effort == "thorough" else " Run again with --effort thorough."
        yield (
            f"Even after a wider search, an audit broke {audit.found} of {audit.images} random survivors, so others "
            f"are likely to be breakable too.{advice}"
        )


def _far_too_kind(adversarial: Adversarial, audit: Audit) -> bool:
    """Every named attack misses a few, and a single step is no robustness figure to begin with."""
    return not adversarial.attack.only_single_step and shown_above(audit.found, audit.images, _FAR_TOO_KIND)


def _too_kind(audit: Audit) -> str:
    return (
        f"An audit broke {audit.found} of {audit.images} random survivors of the chosen attacks, so the true "
        "accuracy under attack is lower. Add auto to --attacks to find it."
    )


def shifted_doubts(shifted: Summary | None) -> Iterator[str]:
    if shifted and shifted.status == "inconclusive":
        yield f"The run on the shifted set is inconclusive. {shifted.cautions[0]}"


def cautions(run: Run, adversarial: Adversarial | None) -> Iterator[str]:
    """What weakens the figures, and yet leaves the run conclusive."""
    header = run.header
    if header.model.random:
        yield "The model is random. Figures other than those of the attack come from one draw per image."
    if adversarial and header.access != "white-box":
        yield (
            f"The attack is an outsider's, with {header.access} only and up to {header.queries:,} queries an image. "
            "It is not the worst case: more queries, or the model's weights, break more."
        )
    if adversarial:
        yield from _about_attack(adversarial)
        yield from _about_radii(header, adversarial)
    if header.unsearched:
        yield (
            f"These costs came after the run, which did not search for {header.unsearched}. "
            "More severe errors may be in an attacker's reach: evaluate again with these costs."
        )
    for title, answers in {"test images": run.clean, **{f"images of {k}": v for k, v in run.ood.items()}}.items():
        if names := [answers.names[position] for position in (answers.predictions < 0).nonzero()[0]]:
            yield f"The model returned NaN on {len(names):,} {title} ({some(names)}). NaN is never right."
    if _NAMED_FOR_TRAINING.search(name := PurePath(header.data.source).name):
        yield (
            f"The test set is named {name}. If the model was trained or chosen on these images, the figures are too "
            "good: test on others."
        )
    if header.data.images < _FEW_IMAGES:
        yield "With so few images the intervals are wide. Test several hundred before a release."
    yield from header.remarks


def _about_attack(adversarial: Adversarial) -> Iterator[str]:
    record, audit = adversarial.attack, adversarial.audit
    if adversarial.random_searched and not adversarial.findings:
        yield f"Gradients were missing or misleading on {adversarial.random_searched:,} images: they may be masked."
    if record.only_single_step:
        yield "A single-step attack is a quick probe, not a robustness figure: many of its survivors fall to PGD."
    if record.effort == "quick":
        yield "This is a quick screen, with no restarts and no audit. Use the standard effort before a release."
    if audit and audit.found and "auto" not in record.names and not _far_too_kind(adversarial, audit):
        yield _too_kind(audit)
    yield from (rejected_text(alone.name, alone.rejected) for alone in adversarial.by_attack if alone.rejected)


def _about_radii(header: Header, adversarial: Adversarial) -> Iterator[str]:
    record = adversarial.attack
    yield from filter(None, [tiny_eps_note(record.eps, record.norm)])
    usual = usual_eps(record.norm, image_side(header.model))
    smallest = next((point for point in adversarial.curve if point.eps), None)
    if smallest and smallest.broken and not within(smallest.eps, usual):
        yield (
            f"The smallest eps, {format_eps(smallest.eps)}, is above the {format_eps(usual)} that is usual for photos "
            "of this size, and a change that can be seen proves little. Add smaller values to --eps."
        )


def not_tested(run: Run, certified: CertifiedFigures) -> list[str]:
    attack, gaps = run.header.attack, ["Adversarial attacks (left out by --only)."]
    if attack:
        norms = " or ".join(scale.title for name, scale in SCALES.items() if name != attack.norm)
        gaps = [
            f"Attacks measured in {norms} (see --norm): robustness in one norm says little of another.",
            f"Kinds of success other than {attack.criterion} (see --criterion).",
        ]
    return [
        *gaps,
        *_access_gaps(run.header),
        "Patches and printed attacks.",
        *certified_gaps(certified),
        *natural_gaps(run),
        *unknown_gaps(run),
        "Whether the test images resemble production" + ("." if run.header.shifted else " (see --shifted)."),
    ]


def _access_gaps(header: Header) -> Iterator[str]:
    if header.access == "labels":
        yield "Anything that needs the model's confidence, as only labels were seen."
    if header.attack is None:
        return
    if header.access != "white-box":
        yield "White-box attacks, and with them the audit and the search for each image's closest failure."
    if not header.surrogates:
        yield "Transfer from a model of the attacker's own (see --surrogate)."
