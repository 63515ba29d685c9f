"""Find one image's answer in a service's JSON."""

import json
import math
from dataclasses import dataclass
from typing import Any, TypeGuard

from brinell.models.served.faults import Ambiguous, Garbled

Label = str | int
Answer = Label | list[float] | dict[Label, float]
"""A label alone, a score for each class in order, or scores by label."""

# The likeliest first. Letter case is ignored.
_LABEL_KEYS = (
    *("label", "labels", "class_name", "classname", "class", "classes", "tagname", "name", "names", "category"),
    *("predicted_label", "predicted_class", "prediction", "class_id", "class_ids", "class_index", "index", "indices"),
)
_SCORE_KEYS = (
    *("logits", "scores", "probabilities", "probs", "confidences"),
    *("logit", "score", "probability", "prob", "confidence"),
)
_WRAPPERS = ("predictions", "prediction", "results", "result", "outputs", "output", "data")
_NUMBERS = {int, float}
_DEEPEST = 8
_LARGEST = 1e30


@dataclass(frozen=True)
class Keys:
    labels: tuple[str, ...]
    scores: tuple[str, ...]

    @classmethod
    def named(cls, label: str | None, score: str | None) -> "Keys":
        return cls((label.lower(),) if label else _LABEL_KEYS, (score.lower(),) if score else _SCORE_KEYS)


def split_by_image(reply: Any, count: int) -> list[Any]:
    """Split the reply to a list of images."""
    for _ in range(_DEEPEST):
        if isinstance(reply, list) and len(reply) == count:
            return reply
        if not isinstance(reply, dict):
            break
        _refuse_error(reply)
        if columns := {key: value for key, value in reply.items() if isinstance(value, list) and len(value) == count}:
            rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            return rows if len(columns) > 1 else next(iter(columns.values()))
        if (inner := _first(reply, _WRAPPERS)) is None:
            break
        reply = inner
    raise Garbled(f"has no answer for each of {count} images ({{}})", json.dumps(reply))


def read_answer(value: Any, keys: Keys, depth: int = 0) -> Answer:
    if _is_label(value):
        return int(value) if isinstance(value, bool) else value
    if isinstance(value, float):
        return _scores([value])
    if value and depth < _DEEPEST and isinstance(value, list):
        return _from_list(value, keys, depth + 1)
    if value and depth < _DEEPEST and isinstance(value, dict):
        return _from_object(value, keys, depth + 1)
    raise _no_answer(value)


def _from_list(items: list[Any], keys: Keys, depth: int) -> Answer:
    kinds = set(map(type, items))
    if len(items) > 1 and kinds & _NUMBERS and str not in kinds:
        return _scores(items)
    if pairs := _pairs(items, keys) or _pairs([items], keys):
        return _by_label(pairs)
    # One image's answer in a list, or labels with the likeliest first.
    if len(items) == 1 or kinds == {str}:
        return read_answer(items[0], keys, depth)
    raise _no_answer(items)


def _pairs(items: list[Any], keys: Keys) -> list[tuple[Any, Any]]:
    """Empty unless every item is a label with its score."""
    pairs = []
    for item in items:
        if isinstance(item, dict) and len(items) > 1:
            label, score = _first(item, keys.labels), _first(item, keys.scores)
        elif isinstance(item, list) and len(item) == 2 and (len(items) > 1 or any(isinstance(x, str) for x in item)):
            label, score = item[::-1] if isinstance(item[1], str) or isinstance(item[0], float) else item
        else:
            return []
        if not (_is_label(label) and _is_number(score)):
            return []
        pairs.append((label, score))
    return pairs


def _from_object(fields: dict[str, Any], keys: Keys, depth: int) -> Answer:
    _refuse_error(fields)
    label, score = _first(fields, keys.labels), _first(fields, keys.scores)
    nested = {key: value for key, value in fields.items() if value and isinstance(value, list | dict)}
    if isinstance(score, list | dict):
        lists = (_first(nested, [key]) for key in keys.labels)
        beside = next((each for each in lists if isinstance(each, list) and len(each) == len(score)), None)
        if beside and all(map(_is_label, beside)) and all(map(_is_number, score)):
            return _by_label([*zip(beside, score, strict=True)])
        return read_answer(score, keys, depth)
    if (inner := _first(nested, _WRAPPERS)) is not None:
        return read_answer(inner, keys, depth)
    if _is_label(label):
        return read_answer(label, keys, depth) if score is None else _by_label([(label, score)])
    if score is not None:
        return _scores([score])
    if all(map(_is_number, fields.values())):
        return _by_label([*fields.items()])
    if not nested:
        raise _no_answer(fields)
    return _from_unknown_keys(nested, keys, depth)


def _from_unknown_keys(nested: dict[str, Any], keys: Keys, depth: int) -> Answer:
    """Types tell a list of scores from a list of labels. Between two of a kind there is no guessing."""
    if len(nested) == 1:
        return read_answer(next(iter(nested.values())), keys, depth)
    lists = [value for value in nested.values() if isinstance(value, list)]
    scores = [each for each in lists if all(map(_is_number, each)) and not all(map(_is_label, each))]
    labels = [each for each in lists if all(map(_is_label, each))]
    if len(scores) != 1 or len(labels) > 1:
        fix = "choose with --reply-field, or --output for v2"
        raise Ambiguous(f"has several fields that could be the answer ({{}}): {fix}", ", ".join(nested))
    if labels and len(labels[0]) == len(scores[0]):
        return _by_label([*zip(labels[0], scores[0], strict=True)])
    return _scores(scores[0])


def _first(fields: dict[str, Any], keys: tuple[str, ...] | list[str]) -> Any:
    lowered = {key.lower(): value for key, value in fields.items() if value is not None}
    return next((lowered[key] for key in keys if key in lowered), None)


def _is_label(value: Any) -> TypeGuard[Label]:
    return isinstance(value, str | int)


def _is_number(value: Any) -> bool:
    return type(value) in _NUMBERS


def _scores(values: list[Any]) -> list[float]:
    # Minus infinity is the logarithm of a probability of 0.
    if not all(type(value) in _NUMBERS and (abs(value) < _LARGEST or value == -math.inf) for value in values):
        raise Garbled("has scores that are NaN, infinite or not numbers ({})", json.dumps(values))
    return [*map(float, values)]


def _by_label(pairs: list[tuple[Any, Any]]) -> dict[Label, float]:
    labels, scores = zip(*pairs, strict=True)
    if len(set(labels)) < len(labels):
        raise Garbled("names a class twice ({})", json.dumps(labels))
    return dict(zip(labels, _scores([*scores]), strict=True))


def _refuse_error(fields: dict[str, Any]) -> None:
    if (error := _first(fields, ["error"])) and not _is_number(error):
        raise Garbled("reports an error ({})", json.dumps(error))


def _no_answer(value: Any) -> Garbled:
    fix = "if that is as it should be, set --reply-field, --label-field or --score-field"
    return Garbled(f"holds no scores and no label ({{}}): {fix}", json.dumps(value))
