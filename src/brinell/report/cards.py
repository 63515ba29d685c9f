"""The headline figures at the top of the page."""

from dataclasses import dataclass

from brinell.analysis.summary import Summary
from brinell.report.attack_wording import AttackWords
from brinell.report.natural.wording import strength_text, worst_point
from brinell.report.wording import percent


@dataclass(frozen=True)
class Card:
    anchor: str
    title: str
    figure: str
    sentence: str
    qualifier: str = ""


def cards(summary: Summary) -> list[Card]:
    clean = summary.clean
    sentence = f"The model is right on {clean.correct:,} of {clean.total:,} untouched images."
    found = [Card("baseline", "Clean accuracy", percent(clean.accuracy), sentence)]
    if summary.adversarial:
        words = AttackWords(summary, summary.adversarial)
        found.append(Card("adversarial", words.title, percent(words.headline.accuracy), words.sentence, "at most"))
    if summary.natural:
        kind, sweep = min(summary.natural.items(), key=lambda entry: worst_point(entry[1]).correct)
        worst = worst_point(sweep)
        sentence = (
            f"{sweep.title} at {strength_text(kind, worst.strength)} leaves {worst.correct:,} of {worst.total:,} "
            "right, the fewest of any perturbation tried."
        )
        found.append(Card("natural", "Accuracy on bad photos", percent(worst.accuracy), sentence, "down to"))
    if summary.ood:
        name, unknown = max(summary.ood.items(), key=lambda entry: entry[1].confident.rate)
        sentence = (
            f"{unknown.confident.count:,} of {unknown.confident.total:,} images from {name} belong to no class, "
            f"yet get one with at least {unknown.threshold * 100:g}% confidence."
        )
        found.append(Card("unknown", "Unknown inputs accepted", percent(unknown.confident.rate), sentence))
    return found
