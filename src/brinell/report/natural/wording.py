"""Bad photos in words."""

from brinell.analysis.natural.knee import LEAST_LOSS
from brinell.analysis.natural.layout import Direction, FloorCrossing, KneeRange, Sweep, SweepPoint
from brinell.analysis.summary import Summary
from brinell.report.wording import class_title, percent

_MOST_NAMED = 3


def point_at(sweep: Sweep, strength: float) -> SweepPoint:
    return next(point for point in sweep.curve if point.strength == strength)


def worst_point(sweep: Sweep) -> SweepPoint:
    return min((point for point in sweep.curve if point.strength), key=lambda point: point.correct)


def weakest_first(summary: Summary) -> dict[str, Sweep]:
    return dict(sorted(summary.natural.items(), key=lambda entry: worst_point(entry[1]).correct))


def knee_text(sweep: Sweep) -> str:
    texts = [_knee_place(sweep, way, knee) for way, knee in sweep.knees.items() if knee is not None]
    clean = point_at(sweep, 0).correct
    unproven = clean - worst_point(sweep).correct > LEAST_LOSS * clean
    return " and ".join(texts) or ("too few images" if unproven else "none in range")


def _knee_place(sweep: Sweep, way: Direction, knee: float | None) -> str:
    if knee is None:
        return "none"
    if knee:
        return point_at(sweep, knee).text
    clean = sweep.curve.index(point_at(sweep, 0))
    return f"before {sweep.curve[clean + (1 if way == 'up' else -1)].text}"


def knee_range_text(sweep: Sweep) -> str:
    """Where the knee could lie on other images of the same kind."""
    ranges = {way: found for way, found in sweep.knee_ranges.items() if found.earliest is not None}
    return "; ".join(_one_range(sweep, way, found) for way, found in ranges.items()) or "the same"


def _one_range(sweep: Sweep, way: Direction, found: KneeRange) -> str:
    if found.earliest == found.latest == sweep.knees[way] and len(sweep.knees) == 1:
        return "the same"
    earliest, latest = (_knee_place(sweep, way, end) for end in (found.earliest, found.latest))
    if found.latest is None:
        return f"{earliest} or later, or none" if found.earliest else "anywhere, or none"
    if earliest == latest:
        return earliest
    return f"{earliest} to {latest}" if found.earliest else f"up to {latest}"


def floor_text(sweep: Sweep) -> str:
    crossings = _crossings(sweep)
    if any(crossing.strength == 0 for crossing in crossings):
        return "already when clean"
    texts = [point_at(sweep, found.strength).text + ("" if found.certain else "*") for found in crossings]
    return " and ".join(texts) or "not in range"


def _crossings(sweep: Sweep) -> list[FloorCrossing]:
    return sorted(filter(None, sweep.below_floor.values()), key=lambda crossing: abs(crossing.strength))


def _falling(summary: Summary) -> list[Sweep]:
    """The sweeps with a knee, or that go below a floor which the clean images meet."""
    sweeps = weakest_first(summary).values()
    return [sweep for sweep in sweeps if sweep.knee is not None or any(found.strength for found in _crossings(sweep))]


def _sweep_sentence(sweep: Sweep) -> str:
    clean, worst = point_at(sweep, 0), worst_point(sweep)
    verb = "fell" if worst.correct < clean.correct else "went"
    text = (
        f"With {sweep.title} at {worst.text}, accuracy {verb} from {percent(clean.accuracy)} to "
        f"{percent(worst.accuracy)} ({clean.correct:,} to {worst.correct:,} of {clean.total:,})"
    )
    if sweep.knee is not None:
        text += f"; the knee is {'at ' * bool(sweep.knee)}{knee_text(sweep)}"
    if (crossings := _crossings(sweep)) and crossings[0].strength:
        text += f"; it first goes below your floor at {point_at(sweep, crossings[0].strength).text}"
    return f"{text}."


def absurd_sentence(summary: Summary) -> str | None:
    if not (summary.absurd and summary.absurd.examples):
        return None
    images, example = summary.absurd.images, summary.absurd.examples[0]
    sweep = summary.natural[example.kind]
    return (
        f"A slight change made {images.count:,} of {images.total:,} right answers confidently wrong: with "
        f"{sweep.title} at {point_at(sweep, example.strength).text}, {class_title(example.label)} was read as "
        f"{class_title(example.prediction)} with {percent(example.confidence)} confidence."
    )


def severity_sentence(summary: Summary) -> str | None:
    if not (found := summary.corruption_error):
        return None
    text = (
        f"Over the 15 kinds and five severities of {found.standard}, the mean error is {percent(found.mean_error)}, "
        f"against {percent(1 - summary.clean.accuracy)} on the {summary.clean.total:,} clean images"
    )
    mce = found.against_alexnet
    return f"{text}." if mce is None else f"{text}; the mCE, for which AlexNet is 100, is {100 * mce:.1f}."


def sentences(summary: Summary) -> list[str]:
    """The findings, the worst first."""
    if not summary.natural:
        return []
    falls = [*map(_sweep_sentence, _falling(summary))]
    if not falls:
        weakest = _sweep_sentence(next(iter(weakest_first(summary).values())))
        falls = [f"These images show no knee for any kind of bad photo in its tested range. {weakest}"]
    return [*filter(None, [falls[0], absurd_sentence(summary), *falls[1:], severity_sentence(summary)])]


def next_steps(summary: Summary) -> list[str]:
    steps = []
    if falling := _falling(summary)[:_MOST_NAMED]:
        names = "; ".join(sweep.title for sweep in falling)
        steps.append(
            f"Check whether real photos reach the strengths at which accuracy falls ({names}). If they do, add such "
            "images to training (brinell.corrupt makes them), or turn such photos away at capture."
        )
    if summary.absurd and summary.absurd.examples:
        steps.append(
            "Look at the absurd predictions under Bad photos: a confidence threshold would not have caught them, "
            "so check their labels and give them to the modelling team."
        )
    return steps
