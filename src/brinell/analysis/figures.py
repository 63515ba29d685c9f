"""Compute a run's summary."""

from brinell.analysis.adversarial import adversarial_figures
from brinell.analysis.cases.figures import case_doubts, case_figures
from brinell.analysis.caveats import cautions, doubts, not_tested, shifted_doubts
from brinell.analysis.certified.figures import certified_doubts, certified_figures
from brinell.analysis.checklist import checklist
from brinell.analysis.natural.figures import natural_figures
from brinell.analysis.outsider.figures import outsider_figures
from brinell.analysis.risk.figures import risk_figures
from brinell.analysis.risk.verdict import level_of
from brinell.analysis.served.figures import served_figures
from brinell.analysis.statistics import accuracy_of
from brinell.analysis.summary import Clean, Measured, Summary
from brinell.analysis.unknown.figures import unknown_cautions, unknown_figures
from brinell.store.run import Run


def summarise(run: Run, shifted: Summary | None = None) -> Summary:
    measured = measure(run, shifted)
    risk = risk_figures(run, measured)
    if run.header.unsearched:
        risk.verdict.gaps.append("no attack aimed at some of the severe errors")
        risk.verdict.level = level_of(risk.verdict.views, risk.verdict.gaps)
    return Summary(**dict(measured), **dict(risk), shifted=shifted)


def measure(run: Run, shifted: Summary | None = None) -> Measured:
    header, right = run.header, run.clean.predictions == run.clean.labels
    adversarial, unknown = adversarial_figures(run, right), unknown_figures(run)
    outsider, certified = outsider_figures(run, adversarial), certified_figures(run)
    cases, served = case_figures(run), served_figures(run)
    of_parts = [
        *certified_doubts(certified),
        *case_doubts(cases),
        *shifted_doubts(shifted),
    ]
    return Measured(
        status="inconclusive" if any(doubts(header, adversarial)) or of_parts else "done",
        cautions=[*cautions(run, adversarial), *unknown_cautions(unknown), *of_parts, *_unsearched(run)],
        clean=Clean(**accuracy_of(right), no_answer=int((run.clean.predictions < 0).sum())),
        adversarial=adversarial,
        checklist=checklist(run, adversarial),
        not_tested=not_tested(run),
        seconds=round(sum(piece.seconds for piece in run.pieces), 1),
        **dict(natural_figures(run, right)),
        **dict(unknown),
        **dict(outsider),
        **dict(certified),
        **dict(cases),
        **dict(served),
        **header.model_dump(include={"model", "data", "note", "seed", "started", "reused", "device", "versions"}),
    )


def _unsearched(run: Run) -> list[str]:
    caution = (
        f"These costs came after the run, which did not search for {run.header.unsearched}. "
        "More severe errors may be in an attacker's reach: evaluate again with these costs."
    )
    return [caution] if run.header.unsearched else []
