"""Every part's findings and advice, in one list each."""

from brinell.analysis.summary import Summary
from brinell.report.attack_wording import AttackWords
from brinell.report.certified import wording as certified
from brinell.report.natural import wording as natural
from brinell.report.outsider import wording as outsider
from brinell.report.risk import verdict, wording
from brinell.report.unknown import wording as unknown

_MOST_ON_SWEEPS, _MOST_ON_UNKNOWN = 3, 2


def findings(summary: Summary) -> list[str]:
    found = [
        wording.clean_sentence(summary),
        AttackWords(summary, summary.adversarial).sentence if summary.adversarial else None,
        wording.attack_sentence(summary),
        wording.aim_sentence(summary),
        *outsider.sentences(summary),
        *certified.sentences(summary),
        *natural.sentences(summary)[:_MOST_ON_SWEEPS],
        wording.natural_sentence(summary),
        *unknown.sentences(summary)[:_MOST_ON_UNKNOWN],
    ]
    return [sentence for sentence in found if sentence]


def next_steps(summary: Summary) -> list[str]:
    steps = [
        *verdict.next_steps(summary),
        *natural.next_steps(summary),
        *unknown.next_steps(summary),
    ]
    return [*steps, "Run the same test, on the same images, before each release."]
