"""Whatever a model returns, as one logit per class."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brinell.config import OutputKind
from brinell.errors import InputError


def pick_scores(output: Any, count: int, choice: str | None) -> Tensor:
    """Find the class scores in a model's output, as (images, columns). Never guess between two."""
    parts = _named_parts(output)
    plausible = {name: scores for name, part in parts.items() if (scores := _as_scores(part, count)) is not None}
    if choice is not None:
        by_position = dict(zip(map(str, range(len(parts))), parts, strict=True))
        name = choice if choice in parts else by_position.get(choice)
        if name not in plausible:
            raise InputError(f"--output {choice} is not a table of scores: use one of {', '.join(plausible)}.")
        return plausible[name]
    if "logits" in plausible:
        return plausible["logits"]
    if len(plausible) > 1:
        raise InputError(
            f"The model has several outputs that could be class scores ({', '.join(plausible)}): "
            "choose one with --output."
        )
    if not plausible:
        found = ", ".join(_describe(part) for part in parts.values())
        raise InputError(f"For {count} images the model returned {found}: it must return float scores per class.")
    return next(iter(plausible.values()))


def _named_parts(output: Any) -> dict[str, Any]:
    if isinstance(output, Mapping):
        return {str(name): part for name, part in output.items()}
    if hasattr(output, "logits") and not isinstance(output, tuple):
        return {"logits": output.logits}
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", map(str, range(len(output)))), output, strict=True))
    return {"0": output}


def _as_scores(part: Any, count: int) -> Tensor | None:
    part = torch.tensor(part) if isinstance(part, np.ndarray) and part.dtype.kind == "f" else part
    if not isinstance(part, Tensor) or not part.is_floating_point():
        return None
    # A model that ends in squeeze() loses the batch axis for one image.
    part = part.reshape(1, -1) if count == 1 and part.ndim < 2 else part
    if part.shape[:1] != (count,) or sum(side > 1 for side in part.shape[1:]) > 1:
        return None
    return torch.reshape(part, (count, -1))


def _describe(part: Any) -> str:
    return f"{part.dtype} of shape {tuple(part.shape)}" if hasattr(part, "shape") else f"a {type(part).__name__}"


def kind_of(scores: Tensor) -> OutputKind:
    """Tell the kind from the values. For one column, "probabilities" only means that none is outside [0, 1]."""
    tolerance = max(1e-3, 4 * torch.finfo(scores.dtype).eps)
    scores = scores[~scores.isnan().any(1)].float()
    in_unit_range = bool(((scores >= 0) & (scores <= 1)).all())
    if scores.shape[1] == 1:
        return "probabilities" if in_unit_range else "logits"
    # Quantised probabilities lose up to half a level each.
    if in_unit_range and ((scores.sum(1) - 1).abs() < max(tolerance, 0.05)).all():
        return "probabilities"
    return "log-probabilities" if (scores.logsumexp(1).abs() < tolerance).all() else "logits"


def as_logits(scores: Tensor, kind: OutputKind) -> Tensor:
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    tiny = torch.finfo(scores.dtype).tiny
    if scores.shape[1] == 1:
        if kind == "logits":
            return torch.cat([torch.zeros_like(scores), scores], 1)
        positive = scores if kind == "probabilities" else scores.exp()
        scores, kind = torch.cat([1 - positive, positive], 1), "probabilities"
    if kind == "log-probabilities":
        return scores.masked_fill(scores == -torch.inf, math.log(tiny))
    return scores.clamp_min(tiny).log() if kind == "probabilities" else scores
