"""What each of several models pays in clean accuracy for its accuracy under attack."""

from collections.abc import Sequence

from brinell.analysis.basics import headline_of
from brinell.analysis.comparison.layout import Contender, TradeOff
from brinell.analysis.summary import Summary


def trade_off(runs: dict[str, Summary]) -> TradeOff:
    """The runs share their images and threat."""
    first = next((summary for summary in runs.values() if summary.adversarial), None)
    attack = first.adversarial.attack if first and first.adversarial else None
    eps = headline_of(attack, first.model) if first and attack else None
    column = attack.eps.index(eps) if attack else 0
    rows = [_contender(name, summary, column) for name, summary in runs.items()]
    attacked = [row for row in rows if row.robust]
    for row in attacked:
        gain = row.robust[column] - attacked[0].robust[column]
        row.price = max(attacked[0].clean - row.clean, 0) / gain if gain > 0 else None
        row.beaten_by = _beaten_by(row, attacked, column)
    return TradeOff(norm=attack.norm if attack else None, radii=[*attack.eps] if attack else [], eps=eps, runs=rows)


def _contender(name: str, summary: Summary, column: int) -> Contender:
    attack, total = summary.adversarial, summary.clean.total
    spoilt = [point.accuracy for sweep in summary.natural.values() for point in sweep.curve if point.strength]
    return Contender(
        run=name,
        model=summary.model.name,
        sha256=summary.model.sha256,
        conclusive=summary.status == "done",
        clean=summary.clean.accuracy,
        robust=[point.accuracy for point in attack.curve] if attack else [],
        by_attack={alone.name: alone.robust[column] / total for alone in attack.by_attack} if attack else {},
        natural=sum(spoilt) / len(spoilt) if spoilt else None,
        price=None,
        beaten_by=None,
    )


def _beaten_by(row: Contender, rows: Sequence[Contender], column: int) -> str | None:
    def beats(other: Contender) -> bool:
        leads = other.clean - row.clean, other.robust[column] - row.robust[column]
        return other.conclusive and min(leads) >= 0 and max(leads) > 0

    return next((other.run for other in rows if beats(other)), None)
