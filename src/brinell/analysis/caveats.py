"""What weakens a run's figures, and what it did not test."""

from collections.abc import Iterator

from brinell.analysis.natural.figures import natural_gaps
from brinell.analysis.summary import Adversarial, Summary
from brinell.analysis.unknown.figures import unknown_gaps
from brinell.eps import SCALES, tiny_eps_note
from brinell.errors import some
from brinell.findings import rejected_text
from brinell.store.records import Header
from brinell.store.run import Run

_FEW_IMAGES = 100


def doubts(header: Header, adversarial: Adversarial | None) -> Iterator[str]:
    """The reasons why a run is inconclusive."""
    if header.model.unstable:
        yield "The model's scores for one image change from batch to batch, so no verdict here can be relied on."
    if adversarial is None:
        return
    yield from (str(finding) for finding in adversarial.findings if finding.doubt)
    audit = adversarial.audit
    if audit and audit.significant and audit.most_left and "auto" in adversarial.attack.names:
        yield (
            f"Even after a wider search, an audit broke {audit.found} of {audit.images} random survivors, so others "
            "are likely to be breakable too. Run again with --effort thorough."
        )


def shifted_doubts(shifted: Summary | None) -> Iterator[str]:
    if shifted and shifted.status == "inconclusive":
        yield f"The run on the shifted set is inconclusive. {shifted.cautions[0]}"


def cautions(run: Run, adversarial: Adversarial | None) -> list[str]:
    header, found = run.header, [*doubts(run.header, adversarial)]
    if header.model.random:
        found.append("The model is random. Figures other than those of the attack come from one draw per image.")
    found += _about_attack(adversarial) if adversarial else ()
    for title, answers in {"test images": run.clean, **{f"images of {k}": v for k, v in run.ood.items()}}.items():
        if names := [answers.names[position] for position in (answers.predictions < 0).nonzero()[0]]:
            found.append(f"The model returned NaN on {len(names):,} {title} ({some(names)}). NaN is never right.")
    if header.data.images < _FEW_IMAGES:
        found.append("With so few images the intervals are wide. Test several hundred before a release.")
    return [*found, *header.remarks]


def _about_attack(adversarial: Adversarial) -> Iterator[str]:
    record, audit = adversarial.attack, adversarial.audit
    if adversarial.random_searched and not adversarial.findings:
        yield f"Gradients were missing or misleading on {adversarial.random_searched:,} images: they may be masked."
    if record.only_single_step:
        yield "A single-step attack is a quick probe, not a robustness figure: many of its survivors fall to PGD."
    if record.effort == "quick":
        yield "This is a quick screen, with no restarts and no audit. Use the standard effort before a release."
    if audit and audit.found and "auto" not in record.names:
        yield (
            f"An audit broke {audit.found} of {audit.images} random survivors of the chosen attacks, so the true "
            "accuracy under attack is lower. Add auto to --attacks to find it."
        )
    yield from (rejected_text(alone.name, alone.rejected) for alone in adversarial.by_attack if alone.rejected)
    yield from filter(None, [tiny_eps_note(record.eps, record.norm)])


def not_tested(run: Run) -> list[str]:
    attack, gaps = run.header.attack, ["Adversarial attacks (left out by --only)."]
    if attack:
        norms = " or ".join(scale.title for name, scale in SCALES.items() if name != attack.norm)
        gaps = [
            f"Attacks measured in {norms} (see --norm): robustness in one norm says little of another.",
            f"Kinds of success other than {attack.criterion} (see --criterion).",
        ]
    return [
        *gaps,
        "Patches and printed attacks.",
        "Proof of robustness: an image that survived this search may still be breakable.",
        *natural_gaps(run),
        *unknown_gaps(run),
        "Whether the test images resemble production" + ("." if run.header.shifted else " (see --shifted)."),
    ]
