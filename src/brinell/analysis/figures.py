"""Compute a run's summary."""

from brinell.analysis.adversarial import adversarial_figures
from brinell.analysis.basics import right_when_clean
from brinell.analysis.cases.figures import case_doubts, case_figures
from brinell.analysis.caveats import cautions, doubts, not_tested, shifted_doubts
from brinell.analysis.certified.figures import certified_doubts, certified_figures
from brinell.analysis.checklist import checklist
from brinell.analysis.natural.figures import natural_figures
from brinell.analysis.outsider.figures import outsider_figures
from brinell.analysis.risk.figures import risk_figures
from brinell.analysis.served.figures import served_figures
from brinell.analysis.statistics import accuracy_of
from brinell.analysis.summary import Clean, Measured, Summary
from brinell.analysis.unknown.figures import unknown_cautions, unknown_figures
from brinell.store.run import Run


def summarise(run: Run, shifted: Summary | None = None) -> Summary:
    measured = measure(run, shifted)
    return Summary(**dict(measured), **dict(risk_figures(run, measured)), shifted=shifted)


def measure(run: Run, shifted: Summary | None = None) -> Measured:
    header, adversarial, unknown = run.header, adversarial_figures(run), unknown_figures(run)
    certified, cases = certified_figures(run), case_figures(run)
    reasons = [
        *doubts(header, adversarial),
        *certified_doubts(certified),
        *case_doubts(cases),
        *shifted_doubts(shifted),
    ]
    return Measured(
        status="inconclusive" if reasons else "done",
        cautions=[*reasons, *cautions(run, adversarial), *unknown_cautions(unknown)],
        clean=Clean(**accuracy_of(right_when_clean(run)), no_answer=int((run.clean.predictions < 0).sum())),
        adversarial=adversarial,
        checklist=checklist(header, adversarial, certified),
        not_tested=not_tested(run, certified),
        seconds=round(sum(piece.seconds for piece in run.pieces), 1),
        **dict(natural_figures(run)),
        **dict(unknown),
        **dict(outsider_figures(run)),
        **dict(certified),
        **dict(cases),
        **dict(served_figures(run)),
        **header.model_dump(include={"model", "data", "note", "seed", "started", "reused", "device", "versions"}),
    )
