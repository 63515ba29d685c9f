"""Values of a ReLU network as affine functions of unknowns from -1 to 1, for one image (Singh et al. 2018).

An undecided ReLU is its chord's slope times its input, plus a lift that lies between 0 and the chord's height.
There is an unknown for each such lift, and then one for each pixel. In L2, those of the pixels lie in a ball.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from brinell.certification.backward import Backward
from brinell.certification.rows import Rows, flat


class Affine(NamedTuple):
    """Each row's value is within `rounding` of `centre + weights @ unknowns`."""

    centre: Tensor
    weights: Tensor
    rounding: Tensor


class Zonotope:
    def __init__(self, backward: Backward) -> None:
        """Every nonlinear layer must be a ReLU."""
        self._backward, self._relus = backward, backward.relus
        layers, known = self._relus.values(), backward.enclosure
        self.heights = torch.cat([lines.height for lines in layers])
        self.slopes = torch.cat([flat(lines.upper_slope)[0, lines.undecided] for lines in layers]).double()
        self._clean = torch.cat([lines.clean for lines in layers])
        self._slack = torch.cat([flat(lines.slack)[0, lines.undecided] for lines in layers])
        lower, upper, image = (flat(x)[0] for x in (known.boxes[0].lower, known.boxes[0].upper, known.clean[0]))
        self.in_ball = known.norm == "l2"
        if self.in_ball:
            lower, upper = image - known.eps, image + known.eps
        self.radii = torch.cat([self.heights, upper - lower]) / 2
        clean_lifts = self._clean.relu() - self.slopes * self._clean
        self._offsets = torch.cat([-clean_lifts, lower - image]) + self.radii

    def change(self, top: int, rows: Rows) -> Affine:
        """How far these linear functions of a node are from their clean values, but for the slack of `top` itself."""
        on_lifts = {
            index: rows.values.new_zeros(len(rows.values), len(lines.undecided)) for index, lines in self._relus.items()
        }

        def step(index: int, here: Rows) -> tuple[Rows, Tensor]:
            lines = self._relus[index]
            on_lifts[index] = flat(here.whole().values)[:, lines.undecided]
            return lines.before_along_chords(here)

        at_pixels, rounding = self._backward.substitute(top, rows, step)
        coefficients = torch.cat([*on_lifts.values(), flat(at_pixels.whole().values)], 1).double()
        return Affine(coefficients @ self._offsets, coefficients * self.radii, rounding)

    def inputs(self, neurons: Tensor) -> Affine:
        """What these undecided ReLUs read. They are numbered as their unknowns, in rising order."""
        parts, first = [], 0
        for index, lines in self._relus.items():
            node, count = self._backward.nodes[index], len(lines.undecided)
            places = lines.undecided[neurons[(first <= neurons) & (neurons < first + count)] - first]
            for chunk in filter(len, places.split(self._backward.whole_rows)):
                parts.append(self.change(node.sources[0], Rows.picking(chunk, 1, node.shape)))
            first += count
        centre, weights, rounding = (torch.cat(column) for column in zip(*parts, strict=True))
        return Affine(centre + self._clean[neurons], weights, rounding + self._slack[neurons])
