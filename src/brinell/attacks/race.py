"""The gradient search: pairs of an image and a rival class race for passes.

An image is searched only at the largest radius that it still survives. Its nearest rival goes
first, then the other rivals that might be in reach, then restarts for the near misses.
"""

import torch
from torch import Tensor

from brinell.attacks.descent import FIRST_RUN_STEPS, Descents
from brinell.attacks.pairs import Pairs
from brinell.attacks.strides import Stride
from brinell.attacks.windows import Windows
from brinell.core.search import Search, best_per_row
from brinell.progress import OnShare

_RIVALS_AT_ONCE = 3
_EARLY_STEPS = 4
_USUAL_STEPS = 30
_SURE_OVERSHOOT = 0.2
_SPOT_CHECK_IMAGES, _SPOT_CHECK_STEPS = 4, 8


class Race:
    """Decides which pairs get the next gradient."""

    def __init__(
        self, search: Search, stride: Stride, on_progress: OnShare = lambda _: None, widening: float = 1
    ) -> None:
        self.search, self.stride, self._on_progress = search, stride, on_progress
        self.pairs = Pairs(search, Windows(len(search.radii), search.images.device, widening, stride.luck))
        self.blind = torch.ones_like(search.goal.labels, dtype=torch.bool)
        """Images on which every gradient so far was zero."""
        self._most_restarts = 0
        # On the way to a target a third class may take the lead, so that the first steps seem to lose ground.
        self._least_steps = _EARLY_STEPS if search.goal.aimed else 1
        self._promising_steps = max(stride.promising_steps, self._least_steps)
        self._spent = torch.zeros_like(search.goal.labels)
        self._kept_promises = self._broken_promises = 0
        # On a GPU a step takes about as long for a thousand small images as for one.
        most = 8 if search.images.is_cuda else 1
        self._capacity = most * min(max(4_000_000 // search.images[0].numel(), 16), 128)

    def run(self, *, restarts: bool = True) -> None:
        """Go on until no pair is inside its window."""
        self._most_restarts = len(self.stride.attempts) - 1 if restarts else 0
        self.pairs.follow_search()
        nobody = self.search.goal.labels[:0]
        pool = Descents.first_runs(self.search, self.stride, nobody, nobody)
        while len(pool := self._refill(pool)):
            pool = self._cash_in(self._advance(pool))

    def spot_check(self) -> None:
        """Make a few random survivors run on, so that the windows also learn from dropped pairs."""
        pairs = self.pairs
        rows = self.search.shuffled(self.search.standing())[:_SPOT_CHECK_IMAGES]
        lowest, rival = pairs.lowest[rows].where(pairs.steps[rows] <= _EARLY_STEPS, torch.inf).min(1)
        pairs.owed[rows, rival] = _SPOT_CHECK_STEPS * lowest.isfinite()
        self.run(restarts=False)

    def run_on(self, rows: Tensor) -> None:
        """Give each image's best pair a whole first run."""
        self.pairs.owed[rows, self.pairs.lowest[rows].argmin(1)] = FIRST_RUN_STEPS
        self.run(restarts=False)

    def _refill(self, pool: Descents) -> Descents:
        """Start the pairs that have earned it, on images whose latest descent has had its say."""
        pairs = self.pairs
        waiting = pairs.level > 0
        waiting[pool.row[pool.age <= _EARLY_STEPS]] = False
        rows = waiting.nonzero()[:, 0]
        running = torch.zeros_like(pairs.steps).index_put_(
            (pool.row, pool.rival), torch.ones_like(pool.row), accumulate=True
        )[rows]
        steps = pairs.steps[rows]

        shares = pairs.untried_shares(rows, _RIVALS_AT_ONCE)
        fresh = shares < pairs.windows.untried_widening
        again = self._best_retry(rows, running) & ~fresh.any(1, keepdim=True)
        chosen = (fresh | again | ((running == 0) & (steps < pairs.owed[rows]))).nonzero()
        self._report_progress(torch.cat([pool.row, rows[chosen[:, 0]]]).unique())

        index, rival = chosen[: self._capacity - len(pool)].T
        if not len(index):
            return pool
        row = rows[index]
        pairs.untried_share[row, rival] += shares[index, rival].where(fresh[index, rival], 0)
        first = steps[index, rival] < FIRST_RUN_STEPS
        return pool + self._first_runs(row[first], rival[first]) + self._restarts(row[~first], rival[~first])

    def _report_progress(self, unsettled: Tensor) -> None:
        """Costs have a long tail: an image that is still open tends to need as much again."""
        done = self._spent.sum()
        self._on_progress(float(done / (1 + done + self._spent[unsettled].clamp_min(_USUAL_STEPS).sum())))

    def _best_retry(self, rows: Tensor, running: Tensor) -> Tensor:
        """Mark each image's most promising stopped pair, if it is inside its window.

        One restart is usually enough. Where two were not, the next overlap, to fill the batch.
        """
        pairs, steps = self.pairs, self.pairs.steps[rows]
        restarts = pairs.restarts[rows]
        room = running.sum(1, keepdim=True) < torch.where(restarts >= 2, 2, 1)
        index, rival = (room & (steps > 0) & ((steps < FIRST_RUN_STEPS) | (restarts < self._most_restarts))).nonzero().T
        shares = torch.full_like(pairs.lowest[rows], torch.inf)
        shares[index, rival] = pairs.share_of_window(rows[index], rival).nan_to_num(torch.inf)
        best, rival = shares.min(1, keepdim=True)
        return torch.zeros_like(room).scatter_(1, rival, best < pairs.windows.tried_widening[pairs.level[rows], None])

    def _first_runs(self, row: Tensor, rival: Tensor) -> Descents:
        pairs = self.pairs
        # A pair that was dropped early retraces its first run, and gets at least one step further.
        pairs.owed[row, rival] = pairs.owed[row, rival].maximum(pairs.steps[row, rival] + 1)
        pairs.steps[row, rival] = 0
        return Descents.first_runs(self.search, self.stride, row, rival)

    def _restarts(self, row: Tensor, rival: Tensor) -> Descents:
        pairs = self.pairs
        self._note_share(row, rival)
        pairs.restarts[row, rival] += 1
        horizon = pairs.windows.restart_length(pairs.level[row], pairs.restarts[row, rival])
        horizon = torch.full_like(horizon, self.stride.restart_steps) if self.stride.restart_steps else horizon
        fresh = Descents.first_runs(self.search, self.stride, row, rival)
        return fresh.as_restarts(self.search, pairs.restarts[row, rival], horizon, pairs.best_point[row])

    def _note_share(self, row: Tensor, rival: Tensor) -> Tensor:
        share = self.pairs.share_of_window(row, rival)
        self.pairs.tried_share[row, rival] = self.pairs.tried_share[row, rival].fmax(share)
        return share

    def _advance(self, pool: Descents) -> Descents:
        """Take one gradient on every descent, and return those that have earned another."""
        search, pairs, row = self.search, self.pairs, pool.row
        logits, gradient = pool.measure(search)
        margins, outside = search.goal[row].margins(logits).float(), pool.slack > 1
        # Halfway, and no failure even in a larger ball.
        hopeless = outside & (2 * pool.age > pool.horizon) & (margins.amin(1) > 0)
        margins = margins.masked_fill(outside[:, None], torch.inf)
        own = margins.gather(1, pool.rival[:, None])[:, 0]
        broke = search.level[row] < pairs.level[row]
        pairs.observe(row, pool.point, margins)
        self._spent += row.bincount(minlength=len(self._spent))
        self._learn(pool, won=broke & (own < 0))
        self.blind[row[search.norm.size(gradient) > 0]] = False

        before = pool.point
        pool.step(search, gradient)
        promised = own - (gradient * (pool.point - before)).flatten(1).sum(1).float()
        pairs.promise(row, pool.rival, promised.where((pool.age <= self._promising_steps) & ~pool.restart, torch.inf))
        going = pool.restart & (pool.age < pool.horizon) & ~hopeless
        first_run = ~pool.restart
        going[first_run] = self._earns_a_step(row[first_run], pool.rival[first_run])
        going &= ~broke
        if broke.any():
            return pool[going] + self._move_down(pool, margins, broke)
        return pool if going.all() else pool[going]

    def _cash_in(self, pool: Descents) -> Descents:
        """Send first steps that are sure to end an image straight to the judge: one pass, not three."""
        pairs, row = self.pairs, pool.row
        sure = pairs.promised[row, pool.rival] < -_SURE_OVERSHOOT * pairs.clean[row, pool.rival]
        # A later rival's failure must pass through _learn, and a larger radius needs the gradient.
        sure &= (pairs.untried_share[row, pool.rival] == 0) & (pairs.level[row] == 1)
        if not sure.any() or self._broken_promises > self._kept_promises:
            return pool
        self.search.query(row[sure], pool.point[sure])
        pairs.follow_search()
        standing = pairs.level[row] > 0
        self._broken_promises += int((sure & standing).sum())
        self._kept_promises += int((sure & ~standing).sum())
        return pool[standing]

    def _earns_a_step(self, row: Tensor, rival: Tensor) -> Tensor:
        pairs = self.pairs
        pairs.steps[row, rival] += 1
        steps = pairs.steps[row, rival]
        inside = self._note_share(row, rival) < pairs.windows.tried_widening[pairs.level[row]]
        # Every image gets a real step: a straight line alone never clears it.
        untested = pairs.steps[row].sum(1) <= self._least_steps
        return (inside | untested | (steps < pairs.owed[row, rival])) & (steps < FIRST_RUN_STEPS)

    def _learn(self, pool: Descents, won: Tensor) -> None:
        pairs, row, rival = self.pairs, pool.row, pool.rival
        first = ~pool.restart & (pool.age == 1)
        pairs.after_one_step[row[first], rival[first]] = pairs.lowest[row[first], rival[first]]
        gain = (pairs.after_one_step[row, rival] - pairs.lowest[row, rival]) / pairs.removed[row]
        measured = ~pool.restart & (pool.age == _EARLY_STEPS) & gain.isfinite()
        pairs.windows.observe_gains(pairs.level[row[measured]], gain[measured])
        if won.any():
            winners = row[won], rival[won]
            pairs.windows.observe_failures(
                pairs.level[row[won]], pairs.tried_share[winners], pairs.untried_share[winners]
            )

    def _move_down(self, pool: Descents, margins: Tensor, broke: Tensor) -> Descents:
        """Carry each broken image's best descent on to its next radius."""
        pairs = self.pairs
        pairs.follow_search()
        lowest, rival = margins.min(1)
        candidates = (broke & (pairs.level[pool.row] > 0)).nonzero()[:, 0]
        best = candidates[best_per_row(pool.row[candidates], lowest[candidates])]
        leaders = pool[best]
        leaders.resize(self.search, self.search.radii[pairs.level[leaders.row]])
        leaders.rival, leaders.attempt[:], leaders.age[:] = rival[best], 0, 2
        pairs.steps[leaders.row, leaders.rival] = leaders.age
        return leaders
