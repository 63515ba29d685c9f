"""The training loop: updates, weight averaging, checks, rollbacks, and the state that it resumes from."""

import copy
import io
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from brinell.core.batch import derive_seed
from brinell.core.memory import out_of_memory
from brinell.errors import InputError, first_line
from brinell.models.isolation import seed_model
from brinell.progress import OnProgress
from brinell.store.writing import replace_file
from brinell.training.augment import vary
from brinell.training.checks import Checks
from brinell.training.learner import Weights
from brinell.training.objectives import Lesson
from brinell.training.optimiser import make_optimiser
from brinell.training.recipe import Schedule
from brinell.training.records import Checkpoint, History, Rollback, Scores

_SECONDS_BETWEEN_SAVES = 60
# The share of the training that the average of the weights looks back over.
_AVERAGED = 0.03
_LARGEST_GRADIENT = 1.0
_MOST_ROLLBACKS, _SLOWING = 6, 4


@dataclass
class _Standing:
    """What outlasts a rollback."""

    steps: int
    slowing: float = 1
    best_watched: float = 0
    best_weights: Weights | None = None


class Trainer:
    def __init__(self, checks: Checks, start: Scores, file: Path, *, from_scratch: bool) -> None:
        """Takes up the state in `file`, if there is one."""
        self._checks, self._file = checks, file
        self._learner, self._recipe = checks.objective.learner, checks.objective.recipe
        self._schedule = Schedule(self._recipe, len(checks.images.trained))
        self._optimiser = make_optimiser(
            self._learner.parameters, self._recipe.learning_rate, from_scratch=from_scratch
        )
        self._done, self._average = 0, self._learner.weights()
        # Counters, and masks that hold infinities, have no average.
        self._averaged = {
            name for name, tensor in self._average.items() if tensor.is_floating_point() and tensor.isfinite().all()
        }
        self._order: tuple[int, tuple[Tensor, ...]] = (-1, ())
        self._standing, self._history = _Standing(self._recipe.steps), History(start=start)
        self._sound = self._snapshot()
        """The last state that passed a check."""
        if file.is_file():
            self._resume()

    def run(self, on_progress: OnProgress) -> History:
        """Leaves the chosen weights in the learner."""
        saved = time.monotonic()
        while self._done < self._schedule.updates:
            on_progress("training", self._done, self._schedule.updates)
            if not self._update():
                self._slow_down()
            elif self._schedule.is_check(self._done):
                self._check()
            elif time.monotonic() - saved < _SECONDS_BETWEEN_SAVES:
                continue
            self._save()
            saved = time.monotonic()
        on_progress("training", self._done, self._schedule.updates)
        assert self._standing.best_weights
        self._learner.load(self._standing.best_weights)
        return self._history

    def _update(self) -> bool:
        """Whether the gradient was finite."""
        seed = derive_seed(self._recipe.seed, "update", self._done)
        seed_model(self._learner.model.device, derive_seed(seed, "dropout"))
        try:
            torch.autograd.backward(self._checks.objective.loss(self._lesson(torch.Generator().manual_seed(seed))))
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
            raise InputError(
                f"Training on {self._recipe.batch_size:,} images at a time runs out of memory: lower --batch-size."
            ) from error
        finite = bool(torch.nn.utils.clip_grad_norm_(self._learner.parameters, _LARGEST_GRADIENT).isfinite())
        if finite:
            for group in self._optimiser.param_groups:
                group["lr"] = group["peak"] * self._schedule.rate(self._done) / self._standing.slowing
            self._optimiser.step()
            self._done += 1
            self._update_average()
        self._optimiser.zero_grad()
        return finite

    def _lesson(self, dice: torch.Generator) -> Lesson:
        data, photos = self._checks.images, self._checks.photos
        epoch, batch = divmod(self._done, self._schedule.batches)
        if self._order[0] != epoch:
            shuffle = torch.Generator().manual_seed(derive_seed(self._recipe.seed, "epoch", epoch))
            rows = data.trained[torch.randperm(len(data.trained), generator=shuffle)]
            self._order = epoch, rows.tensor_split(self._schedule.batches)
        images, labels = data.shelf.take(self._order[1][batch], self._learner.model.device)
        images = vary(images, self._recipe.augment, dice)
        spoiled = photos.spoil(images.chunk(2)[0], dice) if photos.kinds else images[:0]
        return Lesson(images, labels, spoiled, self._schedule.strength(self._done), self._standing.steps, dice)

    @torch.no_grad()
    def _update_average(self) -> None:
        """BatchNorm's statistics are averaged with the weights that they belong to."""
        share = 1 / max(min(_AVERAGED * self._schedule.updates, self._done / 4), 1)
        for name, tensor in self._learner.tensors.items():
            if name in self._averaged:
                self._average[name].lerp_(tensor, share)
            else:
                self._average[name].copy_(tensor)

    def _check(self) -> None:
        standing, history = self._standing, self._history
        strength = self._schedule.strength(self._done - 1)
        robust, collapse = self._checks.watch(strength, standing.steps, standing.best_watched)
        if collapse:
            standing.steps *= 2
            self._roll_back(f"catastrophic overfitting: {collapse}", f"{standing.steps} attack steps")
            return
        self._sound = self._snapshot()
        if strength < 1:
            return
        standing.best_watched = max(standing.best_watched, robust)
        with self._learner.holding(self._average):
            checkpoint = Checkpoint(epoch=self._schedule.epoch(self._done), scores=self._checks.scores())
        history.checkpoints.append(checkpoint)
        if not history.chosen or checkpoint.scores.rank >= history.chosen.scores.rank:
            history.chosen, standing.best_weights = checkpoint, self._sound["average"]

    def _slow_down(self) -> None:
        if len(self._history.rollbacks) >= _MOST_ROLLBACKS:
            raise InputError(
                "The model's gradients keep turning NaN or infinite: check its weights, --mean and --std, "
                "and train into another folder."
            )
        self._standing.slowing *= _SLOWING
        self._roll_back("the gradient was not finite", f"1/{self._standing.slowing:g} of the learning rate")

    def _roll_back(self, reason: str, remedy: str) -> None:
        epoch, to_epoch = self._schedule.epoch(self._done), self._schedule.epoch(self._sound["done"])
        self._history.rollbacks.append(Rollback(epoch=epoch, to_epoch=to_epoch, reason=reason, remedy=remedy))
        self._restore(self._sound)

    def _snapshot(self) -> dict[str, Any]:
        moving = {"done": self._done, "average": self._average, "optimiser": self._optimiser.state_dict()}
        return copy.deepcopy(moving) | {"weights": self._learner.weights()}

    def _restore(self, snapshot: dict[str, Any]) -> None:
        """Each tensor stays on its device, wherever the snapshot's is."""
        self._done = snapshot["done"]
        self._optimiser.load_state_dict(copy.deepcopy(snapshot["optimiser"]))
        self._learner.load(snapshot["weights"])
        for name, tensor in self._average.items():
            tensor.copy_(snapshot["average"][name])

    def _save(self) -> None:
        state = {
            "now": self._sound if self._sound["done"] == self._done else self._snapshot(),
            "sound": self._sound,
            "standing": vars(self._standing),
            "history": self._history.model_dump_json(),
        }
        torch.save(state, content := io.BytesIO())
        replace_file(self._file, content.getvalue())

    def _resume(self) -> None:
        try:
            # AdamW would leave its counters on a GPU, and wait for each at every update.
            state = torch.load(self._file, map_location="cpu", weights_only=True)
            self._restore(state["now"])
        except Exception as error:
            raise InputError(
                f"Cannot resume from {self._file} ({first_line(error)}): delete it to start again."
            ) from None
        self._sound, self._standing = state["sound"], _Standing(**state["standing"])
        self._history = History.model_validate_json(state["history"])
