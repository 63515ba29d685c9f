"""Learn from a service's first answers what they hold, and turn each later one into logits."""

import json
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from brinell.config import Config, OutputKind
from brinell.data.class_count import all_classes
from brinell.data.classes import find_class
from brinell.errors import InputError
from brinell.models.outputs import as_logits, kind_of
from brinell.models.served.answers import Answer, Label
from brinell.models.served.faults import Garbled

Form = Literal["a label", "a list of scores", "scores by label"]

# What the probabilities of all classes may be scaled to: fractions, percentages and 8-bit levels.
_WHOLES = (1, 100, 255)
_SLACK, _MOST_DECIMALS = 0.05, 4
_LEAST_LOGIT = math.log(np.finfo(np.float32).tiny)
# In logits: what parts the service's own choice from a tie, and a listed class from an unlisted one.
_STEP = 1e-3


@dataclass
class Reading:
    form: Form
    width: int
    """The scores in a list, or else the number of classes."""
    classes: tuple[str, ...] | None = None
    kind: OutputKind = "logits"
    whole: int = 1
    listed: int | None = None
    """The most classes in a reply, where that is not all of them."""
    decimals: int | None = None
    _outputs: dict[Label, int] = field(default_factory=dict)

    @property
    def shape(self) -> str:
        return _shape(self.form, self.width)

    @property
    def text(self) -> str:
        if self.form == "a label":
            return "a label alone"
        which = f"the top {self.listed} of {self.width:,} classes" if self.listed else "every class"
        rounded = "" if self.decimals is None else f", rounded to {self.decimals} decimals"
        return f"{self.kind} for {which}{f', out of {self.whole}' * (self.whole > 1)}{rounded}"

    def logits(self, answer: Answer) -> NDArray[np.float32]:
        # JSON writes a lone score of 1.0 as 1.
        answer = [float(answer)] if self.width == 1 and isinstance(answer, int) and abs(answer) < 2**53 else answer
        if _form_of(answer) != self.form or (isinstance(answer, list) and len(answer) != self.width):
            raise Garbled(f"does not hold {self.shape}, as the first ones did ({{}})", json.dumps(answer))
        if isinstance(answer, str | int):
            return np.eye(1, self.width, self._output(answer), np.float32).ravel()
        outputs = np.array([*map(self._output, answer)]) if isinstance(answer, dict) else np.arange(self.width)
        if isinstance(answer, dict) and len(set(outputs)) < len(outputs):
            raise Garbled("names a class twice ({})", json.dumps(answer))
        scores = _values(answer) / self.whole
        if self.kind == "probabilities" and not ((scores >= 0) & (scores <= 1 + _SLACK)).all():
            raise Garbled("holds no probabilities ({}): if it should not, set --output-kind", json.dumps(answer))
        if self.width == 1:
            return as_logits(torch.tensor(scores, dtype=torch.float32)[None], self.kind)[0].numpy()
        return self._spread(outputs, scores)

    def _spread(self, outputs: NDArray[np.int64], scores: NDArray[np.float64]) -> NDArray[np.float32]:
        """A class that is not listed, or whose probability was rounded to 0, gets a floor below all others."""
        known = scores > (0 if self.kind == "probabilities" else -np.inf)
        if not known.any():
            raise Garbled("gives no class any probability")
        given = np.log(scores[known]) if self.kind == "probabilities" else scores[known]
        logits = np.full(self.width, self._floor(given) if len(given) < self.width else 0, np.float32)
        logits[outputs[known]] = given
        # A tie goes to the class that the service lists first.
        first = outputs[known][given.argmax()]
        if logits.argmax() != first:
            logits[first] += _STEP
        return logits

    def _floor(self, given: NDArray[np.float64]) -> float:
        others = self.width - len(given)
        if self.kind == "logits":
            return float(given.min()) - 1 - math.log(others)
        # The others share what is left, so that softmax gives the listed probabilities back.
        left = 1 - float(np.exp(given.clip(max=0)).sum())
        return min(math.log(left / others) if left > 0 else _LEAST_LOGIT, float(given.min()) - _STEP)

    def _output(self, label: Label) -> int:
        if label not in self._outputs:
            try:
                self._outputs[label] = find_class(label, self.classes or ())
            except (InputError, OverflowError):
                fix = "list every class that the service knows in --classes"
                raise Garbled(f"has a label that names no one class ({{}}): {fix}", repr(label)) from None
        return self._outputs[label]


def learn(
    answers: Sequence[Answer], config: Config, scrub: Callable[[str], str], usual: Collection[str] = ()
) -> Reading:
    """Raises Garbled where the answers disagree or have none of the `usual` shapes, and InputError for an option."""
    if any(isinstance(answer, list) and len(answer) == 1 for answer in answers):
        answers = [[float(each)] if each in (0, 1) and isinstance(each, int) else each for each in answers]
    first, form = answers[0], _form_of(answers[0])
    if len({(_form_of(answer), isinstance(answer, list) and len(answer)) for answer in answers}) > 1:
        raise Garbled("changes its form from one image to the next ({})", json.dumps(answers))
    if usual and _shape(form, len(first) if isinstance(first, list) else 0) not in usual:
        fix = "restore the service, or choose another folder"
        raise Garbled(f"does not hold {min(usual)}, as when the run began ({{}}): {fix}", json.dumps(first))
    if isinstance(first, list):
        reading = Reading(form, len(first))
    else:
        classes = _classes(answers, config, scrub)
        reading = Reading(form, len(classes), classes)
    if rows := [_values(answer) for answer in answers if isinstance(answer, list | dict)]:
        reading.listed = most if (most := max(map(len, rows))) < reading.width else None
        reading.decimals = _decimals(np.concatenate(rows))
        reading.kind, reading.whole = _kind(rows, reading, config.output_kind)
    return reading


def _shape(form: Form, width: int) -> str:
    return f"a list of {width} scores" if form == "a list of scores" else form


def _form_of(answer: Answer) -> Form:
    if isinstance(answer, list):
        return "a list of scores"
    return "scores by label" if isinstance(answer, dict) else "a label"


def _values(answer: list[float] | dict[Label, float]) -> NDArray[np.float64]:
    return np.array([*answer.values()] if isinstance(answer, dict) else answer)


def _classes(answers: Sequence[Answer], config: Config, scrub: Callable[[str], str]) -> tuple[str, ...]:
    if config.classes:
        return all_classes(config.classes, config.encoding)
    named = [answer for answer in answers if isinstance(answer, dict)]
    orders = {tuple(map(str, answer)) for answer in named}
    names = next(iter(orders), ())
    if len({frozenset(order) for order in orders}) != 1 or len(names) < 2 or scrub(" ".join(names)) != " ".join(names):
        raise InputError("The service's replies do not name every class: list all of them with --classes FILE.")
    if all(name.isdecimal() for name in names):
        if sorted(map(int, names)) != [*range(len(names))]:
            raise InputError("The service's replies leave out some classes: list all of them with --classes FILE.")
        return tuple(sorted(names, key=int))
    ranked = all((np.diff(_values(answer)) <= 0).all() for answer in named)
    return names if len(orders) == 1 and not ranked else tuple(sorted(names))


def _decimals(scores: NDArray[np.float64]) -> int | None:
    fitting = (count for count in range(_MOST_DECIMALS + 1) if np.allclose(scores.round(count), scores, 2e-7, 0))
    return next(fitting, None)


def _kind(rows: list[NDArray[np.float64]], reading: Reading, given: OutputKind | None) -> tuple[OutputKind, int]:
    lowest, highest = min(row.min() for row in rows), max(row.max() for row in rows)
    totals = np.array([row.sum() for row in rows])
    if given:
        whole = next((whole for whole in _WHOLES if highest <= whole * (1 + _SLACK)), 1)
        return given, whole if given == "probabilities" else 1
    if reading.width == 1:
        return kind_of(torch.tensor(np.stack(rows))), 1
    rounding = 0 if reading.decimals is None else 10.0**-reading.decimals * max(map(len, rows)) / 2
    # Replies that list only the top few or those above a threshold leave some probability out.
    partial = reading.form == "scores by label"
    for whole in _WHOLES if lowest >= 0 else ():
        slack = _SLACK * whole + rounding
        fills = totals.min() >= whole - slack or (partial and (whole == 1 or highest > whole / 2))
        if highest <= whole and totals.max() <= whole + slack and fills:
            return "probabilities", whole
    masses = np.array([np.logaddexp.reduce(row) for row in rows])
    logged = highest <= 0 and masses.max() < _SLACK and (partial or masses.min() > -_SLACK)
    return "log-probabilities" if logged else "logits", 1
