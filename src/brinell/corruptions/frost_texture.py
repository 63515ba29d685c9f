"""Frost on glass, drawn as feathers of ice."""

import cmath
import random
from functools import cache, lru_cache

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Generator, Tensor

from brinell.corruptions.line_maps import smoothed
from brinell.corruptions.tools import fractal, resized

WINDOW = 224
"""How much of the pane one image sees, in the pane's own pixels."""
_PANE, _FEATHERS, _SUPERSAMPLING = 512, 420, 2


def frost_windows(count: int, dice: Generator, side: int) -> Tensor:
    """Random views of the pane, `side` pixels wide, with a mean near 0 and a spread near 1."""
    pane = _pane_for(side)
    corners = torch.randint(len(pane) - side + 1, (count, 2), generator=dice).tolist()
    turns = torch.randint(4, (count,), generator=dice).tolist()
    views = [pane[top : top + side, left : left + side] for top, left in corners]
    return torch.stack([view.rot90(turn) for view, turn in zip(views, turns, strict=True)])[:, None]


@lru_cache(4)
def _pane_for(side: int) -> Tensor:
    length = round(_PANE * side / WINDOW)
    pane = resized(_pane(), length, length)[0, 0]
    return (pane - pane.mean()) / pane.std()


@cache
def _pane() -> Tensor:
    dice, side = random.Random(0), _PANE * _SUPERSAMPLING  # noqa: S311 - a drawing, not a secret
    picture = Image.new("L", (side, side))
    pen = ImageDraw.Draw(picture)
    for _ in range(_FEATHERS):
        _draw_feather(pen, dice, complex(dice.uniform(0, side), dice.uniform(0, side)))
    ice = resized(torch.from_numpy(np.array(picture))[None, None] / 255, _PANE, _PANE)
    grain = torch.Generator().manual_seed(0)
    mist = fractal(ice, grain, 1.3) + 0.1 * torch.rand(ice.shape, generator=grain)
    return ice + 0.5 * smoothed(ice, 4) + 0.8 * mist


def _draw_feather(pen: ImageDraw.ImageDraw, dice: random.Random, tip: complex) -> None:
    """A curved stem, with barbs that shorten towards its end."""
    joints, shade = dice.randint(8, 30), dice.uniform(90, 255)
    step, bend = cmath.rect(dice.uniform(6, 9), dice.uniform(0, cmath.tau)), cmath.rect(1, dice.gauss(0, 0.03))
    for left in range(joints, 0, -1):
        barbs = [step * cmath.rect(dice.uniform(0.5, 1) * left**0.55, turn) for turn in (-0.8, 0.8)]
        for end in (tip + stroke for stroke in (step, *barbs)):
            pen.line((tip.real, tip.imag, end.real, end.imag), round(shade * dice.uniform(0.6, 1)), 3)
        tip, step = tip + step, step * bend
