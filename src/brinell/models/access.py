"""Show a model only as far as a client sees it."""

import dataclasses
from typing import get_args

import torch
from torch import Tensor
from torch.nn import functional

from brinell.config import Config
from brinell.config.outsider import Access
from brinell.core.model import Forward, Model
from brinell.errors import InputError

_WIDEST_FIRST: tuple[Access, ...] = get_args(Access)


def restrict(model: Model, config: Config) -> Model:
    """The last step of `prepare`."""
    access = config.access or model.access
    if access == model.access:
        return model
    if access not in narrower(model.access):
        raise InputError(f"This model gives only {model.access}: leave out --access {access}.")
    return dataclasses.replace(seen_with(access, model, model.deployed), passes=model.passes)


def narrower(access: Access) -> tuple[Access, ...]:
    return _WIDEST_FIRST[_WIDEST_FIRST.index(access) + 1 :]


def seen_with(access: Access, model: Model, forward: Forward) -> Model:
    """A model that answers by `forward`, and has no copy, gradient or anything else that a client lacks."""
    return Model(
        _labels_of(forward) if access == "labels" else forward,
        None,
        model.class_count,
        model.device,
        model.batch_size,
        source=f"the attacker was given only the model's {access}",
        noise=0 if access == "labels" else model.noise,
        eight_bit=model.eight_bit,
        draws=model.draws,
        unstable=model.unstable,
        sigmoid_per_class=model.sigmoid_per_class,
        access=access,
        served=model.served,
    )


def _labels_of(forward: Forward) -> Forward:
    def answer(images: Tensor) -> Tensor:
        logits = forward(images)
        chosen = functional.one_hot(logits.argmax(1), logits.shape[1]).to(logits)
        return chosen.masked_fill(logits.isnan().any(1, keepdim=True), torch.nan)

    return answer
