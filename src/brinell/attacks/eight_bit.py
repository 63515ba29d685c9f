"""Turn failures into pairs of 8-bit images, clean and attacked, searching again where rounding loses the failure."""

import copy

import torch
from torch import Tensor

from brinell.attacks.descent import Descents
from brinell.attacks.strides import Attempt, Stride
from brinell.core.batch import to_eight_bit
from brinell.core.norms import Linf, per_image, pick
from brinell.core.search import Search
from brinell.eps import ROUNDING, floor_to_level, within

# (the share of its clean margin that an image may have left, gradients, the first step in units of eps)
_DESCENTS = ((0.3, 8, 0.5), (0.1, 30, 1.0), (0.03, 100, 2.0), (0.003, 200, 0.1))
_MOMENTUM, _LAST_STEP = 0.3, 0.05
_DITHERS = 40


class EightBit:
    """The failures of a search as files can hold them. Distances are from the clean image as a file holds it."""

    def __init__(self, search: Search, rows: Tensor) -> None:
        self._found, self._search = search, copy.copy(search)
        self.clean = self._search.images = to_eight_bit(search.images)
        self.points = self.clean.clone()
        self.distance = search.distance.where(search.distance == 0, torch.inf)
        """0 where the clean image is already wrong, and inf where no 8-bit failure was found."""
        self._lowest, self._best = search.clean_margin.clone(), self.clean.clone()
        self._look(rows[torch.isin(rows, search.broken())])

    def _look(self, rows: Tensor) -> None:
        """Each failure is tried within the smallest eps that holds it, and then within each larger one."""
        found, inside = self._found, self._found.model.access == "white-box"
        rows = self._not_yet_files(rows)
        whole_levels = isinstance(found.norm, Linf)
        for eps in found.radii[1:].tolist():
            radius = floor_to_level(eps) if whole_levels else eps
            due = within(found.distance[rows], eps) & (radius > 0)
            now, radii = rows[due], found.distance.new_full((len(found.images),), radius)
            if inside and whole_levels:
                nearest = ((found.distance - ROUNDING) * 255).ceil().clamp_min(1) / 255
                self._round(now[nearest[now] < radius - ROUNDING], nearest)
            self._lowest[now] = torch.inf
            self._round(now, radii)
            if inside:
                self._round(now[found.distance[now] < radius - ROUNDING], radii, stretched=False)
                self._descend(now, radii)
                self._dither(now, radii)
            # An outsider pays for each query, and gets one try.
            rows = self._open(rows) if inside else rows[~due]

    def _not_yet_files(self, rows: Tensor) -> Tensor:
        """Take the failures that need no rounding, and drop the images that rounding alone makes fail."""
        found = self._found
        moved = (self.clean[rows] != found.images[rows]).flatten(1).any(1)
        ready = ~moved & (to_eight_bit(found.adversarial[rows]) == found.adversarial[rows]).flatten(1).all(1)
        done = rows[ready]
        self.points[done], self.distance[done] = found.adversarial[done], found.distance[done]
        usable = ~ready
        if moved.any():
            usable[moved] = ~found.goal[rows[moved]].reached(found.model.logits(self.clean[rows[moved]]))
        return rows[usable]

    def _open(self, rows: Tensor, margin_left: float | None = None) -> Tensor:
        """The rows without a failure; with `margin_left`, only the near misses among them."""
        rows = rows[self.distance[rows].isinf()]
        return rows if margin_left is None else rows[self._lowest[rows] < margin_left * self._found.clean_margin[rows]]

    def _failure_within(self, rows: Tensor, radii: Tensor, *, stretched: bool) -> Tensor:
        found, clean = self._found, self.clean[rows]
        points = found.adversarial[rows]
        if stretched:
            points = clean + (points - found.images[rows]) * per_image(radii[rows] / found.distance[rows], clean)
        return found.norm.project(points, clean, radii[rows])

    def _round(self, rows: Tensor, radii: Tensor, *, stretched: bool = True) -> None:
        if len(rows := self._open(rows)):
            self._try(rows, self._failure_within(rows, radii, stretched=stretched), radii)

    def _descend(self, rows: Tensor, radii: Tensor) -> None:
        """Gradients are taken at the rounded point and move the unrounded one, so that small steps add up."""
        search = self._search
        for margin_left, steps, step in _DESCENTS if search.model.stand_in is not None else ():
            near = self._open(rows, margin_left)
            stride = Stride((Attempt(step, _MOMENTUM, _LAST_STEP),) * 2)
            pool = Descents.first_runs(search, stride, near, search.rival[near])
            pool.point, pool.radius = self._best[near], radii[near]
            pool.attempt, pool.horizon = pool.attempt + 1, torch.full_like(near, steps)
            for _ in range(steps):
                if not len(pool):
                    break
                unrounded, pool.point = pool.point, search.norm.on_levels(pool.point, self.clean[pool.row], pool.radius)
                logits, gradient = pool.gradients(search)
                self._note(pool.row, pool.point, logits)
                if (suspect := search.goal[pool.row].reached(logits)).any():
                    self._judge(pool.row[suspect], pool.point[suspect])
                pool.point = unrounded
                pool.step(search, gradient)
                pool = pool[self.distance[pool.row].isinf()]

    def _dither(self, rows: Tensor, radii: Tensor) -> None:
        """Where gradients are missing or mislead, round the failure at random."""
        margin_left = _DESCENTS[0 if self._search.model.stand_in is None else 1][0]
        for turn in range(_DITHERS):
            if not len(rows := self._open(rows, margin_left)):
                break
            points = self._failure_within(rows, radii, stretched=turn % 2 == 0)
            noise = (torch.rand(points.shape, generator=self._search.generator).to(points) - 0.5) / 256
            self._try(rows, self._search.norm.project(points + noise, self.clean[rows], radii[rows]), radii)

    def _try(self, rows: Tensor, points: Tensor, radii: Tensor) -> None:
        self._judge(rows, self._search.norm.on_levels(points, self.clean[rows], radii[rows]))

    def _judge(self, rows: Tensor, points: Tensor) -> None:
        search = self._search
        logits, size = search.model.logits(points), search.size(rows, points)
        self._note(rows, points, logits)
        fails = search.fails(rows, logits) & search.goal[rows].reached(logits)
        fails &= (size > 0) & within(size, search.radii[-1])
        self.points[rows[fails]], self.distance[rows[fails]] = points[fails], size[fails]

    def _note(self, rows: Tensor, points: Tensor, logits: Tensor) -> None:
        margin = self._search.goal[rows].margin(logits).to(self._lowest)
        self._best[rows] = pick(margin < self._lowest[rows], points, self._best[rows])
        self._lowest[rows] = self._lowest[rows].fmin(margin)
