"""Draw synthetic photos of documents lying on a table."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

Colour = tuple[int, int, int]

SIZE = (64, 48)
_SHEET = (128, 84)
_TABLE = (160, 120)


class _Sheet:
    """A piece of paper, and the marks that documents are made of."""

    def __init__(self, dice: random.Random, paper: Colour) -> None:
        self.dice = dice
        self.picture = Image.new("RGBA", _SHEET)
        self.pen = ImageDraw.Draw(self.picture)
        self.pen.rounded_rectangle((0, 0, 127, 83), 6, self.about(paper, 22))

    def about(self, colour: Colour, spread: int = 25) -> tuple[int, ...]:
        return tuple(min(max(part + self.dice.randint(-spread, spread), 0), 255) for part in colour)

    def block(self, left: int, top: int, width: int, height: int, colour: Colour) -> None:
        left, top = left + self.dice.randint(-2, 2), top + self.dice.randint(-2, 2)
        self.pen.rectangle((left, top, left + width, top + height), self.about(colour))

    def portrait(self, left: int, top: int) -> None:
        self.block(left, top, 32, 40, (190, 200, 210))
        self.pen.pieslice((left + 2, top + 27, left + 30, top + 53), 180, 360, self.about((70, 70, 90), 50))
        self.pen.ellipse((left + 8, top + 6, left + 24, top + 27), self.about((185, 140, 110), 35))

    def writing(self, left: int, top: int, width: int, lines: int, gap: int = 9) -> None:
        for y in range(top, top + lines * gap, gap):
            x, end = left, left + self.dice.randint(width // 2, width)
            while x < end:
                word = self.dice.randint(6, 18)
                self.pen.line((x, y, min(x + word, end), y), self.about((70, 70, 80), 15), 2)
                x += word + 4

    def code_lines(self, top: int) -> None:
        for y in (top, top + 7):
            for x in range(7, 120, 4):
                self.pen.line((x, y, x + self.dice.randint(1, 3), y), (40, 40, 45), 3)


def _id_card(dice: random.Random) -> _Sheet:
    sheet = _Sheet(dice, (210, 222, 228))
    sheet.block(4, 5, 118, 8, (80, 120, 170))
    sheet.portrait(dice.choice((8, 88)), 28)
    sheet.writing(45, 27, 38, 5)
    return sheet


def _passport(dice: random.Random) -> _Sheet:
    sheet = _Sheet(dice, (226, 220, 208))
    sheet.writing(30, 8, 70, 1)
    sheet.portrait(8, 18)
    sheet.writing(48, 20, 70, 5, 8)
    sheet.code_lines(68)
    return sheet


def _driving_licence(dice: random.Random) -> _Sheet:
    sheet = _Sheet(dice, (230, 214, 218))
    sheet.block(6, 5, 22, 13, (50, 70, 160))
    sheet.portrait(8, 28)
    sheet.writing(48, 12, 70, 6)
    for left in range(50, 50 + 16 * dice.randint(2, 4), 16):
        sheet.block(left, 70, 10, 5, (110, 100, 110))
    return sheet


def _receipt(dice: random.Random) -> _Sheet:
    sheet = _Sheet(dice, (232, 232, 228))
    sheet.writing(8, 10, 70, 7)
    sheet.writing(100, 10, 20, 7)
    return sheet


def _bank_card(dice: random.Random) -> _Sheet:
    sheet = _Sheet(dice, dice.choice(((50, 80, 150), (170, 60, 60), (200, 180, 120), (190, 195, 200))))
    sheet.block(14, 28, 18, 13, (215, 185, 90))
    sheet.writing(14, 55, 100, 2, 14)
    return sheet


def _business_card(dice: random.Random) -> _Sheet:
    sheet = _Sheet(dice, (228, 228, 225))
    sheet.pen.ellipse((10, 10, 38, 38), sheet.about((128, 128, 128), 110))
    sheet.writing(50, 36, 68, 4)
    return sheet


Maker = Callable[[random.Random], _Sheet]
CLASSES: dict[str, Maker] = {"ID card": _id_card, "passport": _passport, "driving licence": _driving_licence}
OTHER_PAPERS: list[Maker] = [_receipt, _bank_card, _business_card]


class Conditions(NamedTuple):
    light: tuple[float, float]
    grain: float
    turn: float
    """The most degrees by which a document lies askew."""


OFFICE, EVENING = Conditions((0.7, 1.1), 3, 12), Conditions((0.45, 0.8), 6, 22)


def photograph(
    makers: Sequence[Maker], count: int, seed: int, conditions: Conditions = OFFICE
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """NHWC images of each kind in turn, and which kind each is."""
    dice, grain = random.Random(seed), np.random.default_rng(seed)  # noqa: S311 - pictures, not secrets
    labels = np.arange(count) % len(makers)
    images = np.stack([_on_table(makers[label](dice), dice, conditions.turn) for label in labels.tolist()])
    light = grain.uniform(*conditions.light, (count, 1, 1, 1))
    return (images * light + grain.normal(0, conditions.grain, images.shape)).clip(0, 255).astype(np.uint8), labels


def _on_table(sheet: _Sheet, dice: random.Random, turn: float) -> NDArray[np.uint8]:
    table = Image.new("RGB", _TABLE, sheet.about((110, 95, 85), 45))
    turned = sheet.picture.rotate(dice.uniform(-turn, turn), Image.Resampling.BILINEAR, expand=True)
    left, top = ((room - side) // 2 + dice.randint(-10, 10) for room, side in zip(_TABLE, turned.size, strict=True))
    table.paste(turned, (left, top), turned)
    return np.asarray(table.resize(SIZE, Image.Resampling.BILINEAR))
