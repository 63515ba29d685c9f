"""The only way to reach a network."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import torch
from torch import Tensor

from brinell.core.margins import predictions
from brinell.core.memory import halved, out_of_memory
from brinell.core.soft_backward import SoftBackward

Forward = Callable[[Tensor], Tensor]
Loss = Callable[[Tensor, Tensor], Tensor]
"""From the logits of some of a call's images, and their places in that call, to one value for each."""
Result = TypeVar("Result")

# Some functions, such as a square root, have no finite slope at black or white.
_NUDGE = 1e-3
# In units of a model's rounding noise: several times what a faithful copy may differ by.
_NEAR_TIE = 500
_SAMPLE_EVERY = 50


@dataclass
class Model:
    """A classifier from [0, 1] images to one logit per class. It counts its passes."""

    deployed: Forward
    """The model as it ships. Every verdict comes from here."""
    stand_in: Forward | None
    """What gives gradients: a faster or converted copy, or the deployed model itself."""
    class_count: int
    device: torch.device
    batch_size: int
    """It falls when memory runs out."""
    source: str = ""
    """In words, where gradients come from or, without a stand-in, why there are none."""
    faithful: bool = True
    """Whether the stand-in's logits equal the deployed ones up to rounding."""
    noise: float = 0.0
    """How far rounding may move a margin between batch sizes."""
    eight_bit: bool = False
    """Whether the deployed model can only be sent whole 8-bit levels."""
    quick: Forward | None = None
    """A faithful copy whose forward pass is cheaper than the deployed one."""
    plain: Forward | None = None
    """The model's own gradients, as other tools would take them; None where it has none."""
    blocker: str | None = None
    """In words, the step that hid the gradient and that the stand-in goes around."""
    detours: dict[str, Forward] = field(default_factory=dict)
    """Untried stand-ins with the same logits and other gradients, by what they do in words."""
    bare: Forward | None = None
    """The network without the blocking step in front, whose failures may transfer."""
    draws: int = 1
    """More than 1 for a random model: logits and gradients are then means over this many draws."""
    unstable: bool = False
    """Whether one image gets different scores in one batch and another, without being random."""
    rescue: Forward | None = None
    """A stand-in for batches that reach a blocking step which the first images did not."""
    sigmoid_per_class: bool = False
    """Whether a class's probability is the sigmoid of its own logit, and not a softmax."""
    access: Literal["white-box", "scores", "labels"] = "white-box"
    """What attacks may see. With labels, the logits are 1 for the answer and 0 for every other class."""
    served: bool = False
    """Whether each pass is a query to somebody's service."""
    mends_gradients: bool = True
    passes: int = 0
    undefined_gradients: int = 0
    """Gradients that held NaN or inf, and were taken again just inside [0, 1]."""
    blocked_batches: int = 0
    resets: list[Callable[[], None]] = field(default_factory=list)
    """Each makes a stand-in forget what it has fitted since the model was prepared."""

    def logits(self, images: Tensor) -> Tensor:
        return (
            self.draw(images)
            if self.draws == 1
            else torch.stack([self.draw(images) for _ in range(self.draws)]).mean(0)
        )

    def draw(self, images: Tensor) -> Tensor:
        """One call of the deployed model, as a user would make it."""
        return self._forward(self.deployed, images)

    @property
    def screens(self) -> bool:
        """Whether `screen` asks a cheaper copy."""
        return self.quick is not None and self.draws == 1

    def screen(self, images: Tensor) -> Tensor:
        """Logits from the cheapest faithful copy."""
        return self._forward(self.quick, images) if self.quick and self.screens else self.logits(images)

    def classify(self, images: Tensor) -> Tensor:
        """The deployed model's predictions. It is asked only for near ties and a sample, while those agree."""
        if not self.screens:
            return predictions(self.draw(images))
        logits = self.screen(images)
        answers, top = predictions(logits), logits.topk(2).values
        near_tie = ~(top[:, 0] - top[:, 1] > _NEAR_TIE * self.noise)
        asked = near_tie.clone()
        asked[::_SAMPLE_EVERY] = True
        confirmed = answers.masked_scatter(asked, predictions(self.logits(images[asked])))
        return confirmed if ((confirmed == answers) | near_tie).all() else predictions(self.logits(images))

    def _forward(self, forward: Forward, images: Tensor) -> Tensor:
        self.passes += len(images)
        with torch.no_grad():
            return torch.cat(self._in_batches(len(images), lambda part: forward(images[part]).detach()))

    def _in_batches(self, count: int, work: Callable[[slice], Result]) -> list[Result]:
        """A batch that runs out of memory is tried again at half the size."""
        results: list[Result] = []
        start = 0
        while start < count or not results:
            try:
                results.append(work(slice(start, start + self.batch_size)))
                start += self.batch_size
            except Exception as error:
                if not out_of_memory(error):
                    raise
                self.batch_size = halved(self.batch_size, error)
        return results

    @contextmanager
    def using(self, stand_in: Forward, *, faithful: bool = True) -> Iterator[None]:
        """Take gradients from another stand-in for a while."""
        usual = self.stand_in, self.faithful
        self.stand_in, self.faithful = stand_in, self.faithful and faithful
        try:
            yield
        finally:
            self.stand_in, self.faithful = usual

    def gradients(self, images: Tensor, loss: Loss, softness: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the logits, and the gradient of each image's loss. `softness` is that of a SoftBackward."""
        logits, gradient = self._gradients_of_one_draw(images, loss, softness)
        for done in range(2, self.draws + 1):
            more = self._gradients_of_one_draw(images, loss, softness)
            logits, gradient = logits * (1 - 1 / done) + more[0] / done, gradient.lerp_(more[1], 1 / done)
        return logits, gradient

    def _gradients_of_one_draw(self, images: Tensor, loss: Loss, softness: Tensor | None) -> tuple[Tensor, Tensor]:
        each = torch.arange(len(images), device=images.device)
        logits, gradient = self._differentiate(images, loss, softness, each)
        undefined = each[~gradient.flatten(1).sum(1).isfinite()]
        if len(undefined) and not self.mends_gradients:
            gradient = gradient.nan_to_num(0, 0, 0)
        elif len(undefined):
            self.undefined_gradients += len(undefined)
            retried = self._differentiate(images[undefined].clamp(_NUDGE, 1 - _NUDGE), loss, softness, undefined)[1]
            gradient[undefined] = retried.nan_to_num(0, 0, 0)
        return logits if self.faithful else self.draw(images), gradient

    def _differentiate(
        self, images: Tensor, loss: Loss, softness: Tensor | None, index: Tensor
    ) -> tuple[Tensor, Tensor]:
        self.passes += 2 * len(images)
        gradient = torch.empty_like(images)

        def fill(part: slice) -> Tensor:
            assert self.stand_in is not None
            batch = images[part], loss, softness, index[part]
            try:
                logits, gradient[part] = _backward(self.stand_in, *batch)
            except RuntimeError as error:
                if out_of_memory(error):
                    raise
                logits, gradient[part] = self._rescued(*batch)
            return logits

        return torch.cat(self._in_batches(len(images), fill)), gradient

    def _rescued(self, images: Tensor, loss: Loss, softness: Tensor | None, index: Tensor) -> tuple[Tensor, Tensor]:
        """A model that really fails on these images fails here too."""
        # Not through draw(), which could change the batch size in the middle of a batch.
        with torch.no_grad():
            logits = self.deployed(images).detach()
        self.passes += len(images)
        self.blocked_batches += 1
        if self.rescue and self.mends_gradients:
            self.passes += 2 * len(images)
            try:
                return logits, _backward(self.rescue, images, loss, softness, index)[1]
            except RuntimeError as error:
                if out_of_memory(error):
                    raise
        return logits, torch.zeros_like(images)


@torch.enable_grad()
def _backward(
    forward: Forward, images: Tensor, loss: Loss, softness: Tensor | None, index: Tensor
) -> tuple[Tensor, Tensor]:
    points = images.detach().requires_grad_()
    with nullcontext() if softness is None else SoftBackward(softness[index]):
        logits = forward(points)
    return logits.detach(), torch.autograd.grad(loss(logits, index).sum(), points)[0]
