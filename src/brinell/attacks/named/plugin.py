"""A user's function as an attack. Nothing that it returns is taken on trust."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from brinell.attacks.named.method import Method, spelled
from brinell.core.model import Model
from brinell.core.norms import Norm
from brinell.core.search import Search
from brinell.eps import within
from brinell.errors import InputError, first_line
from brinell.fingerprint import fingerprint

REQUIRED = ("model", "images", "labels", "eps")
OFFERED = ("norm", "target", "wanted", "seed")
_ROUNDING = 1e-4
# A function keeps the graph of all the images that it is given: 500 at 32 px, or 10 at 224 px.
_PIXELS_PER_CALL = 500 * 32 * 32


class _CountedModel(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        # Attack libraries find a model's device by its first parameter.
        self.anchor = nn.Parameter(torch.zeros((), device=model.device), requires_grad=False)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        model = self._model
        differentiated = torch.is_grad_enabled() and images.requires_grad
        forward = (model.stand_in if differentiated else model.quick) or model.deployed
        self._count(images)
        logits = torch.cat([forward(part) for part in images.split(model.batch_size)])
        if logits.requires_grad:
            logits.register_hook(self._count)
        return logits

    def _count(self, batch: Tensor) -> None:
        self._model.passes += len(batch)


class Plugin(Method):
    function: Callable[..., Any]
    title: str
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        """Commas are kept for lists of attacks."""
        return spelled(self.title, dict(self.settings)).replace(",", ";")

    @property
    def unset(self) -> set[str]:
        """The function's settings that were given no value."""
        return {*parameters(self.function)} - {*OFFERED, *dict(self.settings), *getattr(self.function, "keywords", ())}

    @property
    def needs_gradients(self) -> bool:
        """Unknown, so the function is allowed to try."""
        return False

    @property
    def scale_free(self) -> bool:
        return False

    def describe(self, norm: Norm) -> str:
        digest = fingerprint(self.function)[:8]
        return f"The plug-in {self.name} (code {digest}), which sets its own loss, steps and restarts."

    def check(self, norm: Norm, model: Model) -> None:
        if model.access != "white-box":
            raise InputError(
                f"The plug-in {self.name} cannot be held to an outsider's queries per image: use a built-in attack."
            )

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        at_once = max(_PIXELS_PER_CALL // search.images[0, 0].numel(), search.model.batch_size)
        for radius in eps.unique():
            for group in rows[eps == radius].split(at_once):
                _judge(search, group, self._points(search, group, float(radius)), radius.expand(len(group)))

    def _points(self, search: Search, rows: Tensor, eps: float) -> Tensor:
        images, declared = search.images[rows], parameters(self.function)
        extras = {key: value for key, value in _extras(search, rows).items() if key in declared} | dict(self.settings)
        try:
            with torch.enable_grad():
                points = self.function(
                    _CountedModel(search.model), images.clone(), search.goal.labels[rows], eps, **extras
                )
        except Exception as error:
            fix = "correct it" if search.model.stand_in else "correct it, and note that this model gives no gradients"
            raise InputError(
                f"The plug-in {self.name} failed ({type(error).__name__}: {first_line(error)}): {fix}."
            ) from error
        if not (isinstance(points, Tensor) and points.is_floating_point() and points.shape == images.shape):
            found = (
                f"{points.dtype} of shape {tuple(points.shape)}"
                if isinstance(points, Tensor)
                else type(points).__name__
            )
            raise InputError(
                f"The plug-in {self.name} returned {found}: return a float tensor of shape {tuple(images.shape)}."
            )
        return points.detach().to(images)


def parameters(function: Callable[..., Any]) -> list[str]:
    """The names that a function takes by keyword, after the four that every plug-in takes."""
    signature = inspect.signature(function)
    taken = signature.bind_partial(*REQUIRED).arguments
    return [
        name
        for name, parameter in signature.parameters.items()
        if name not in taken and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]


def _extras(search: Search, rows: Tensor) -> dict[str, Any]:
    goal = search.goal[rows]
    return {
        "norm": search.norm.name,
        "target": goal.margins(search.clean_logits[rows]).argmin(1) if goal.aimed else None,
        "wanted": goal.wanted,
        "seed": int(torch.randint(2**31, (), generator=search.generator)),
    }


def _judge(search: Search, rows: Tensor, points: Tensor, eps: Tensor) -> None:
    """Mend what rounding explains, reject the rest of what is out of bounds, and score what is left."""
    size, beyond_box = search.size(rows, points), (points - points.clamp(0, 1)).flatten(1).abs().amax(1)
    allowed = within(size, eps * (1 + _ROUNDING)) & (beyond_box <= _ROUNDING)
    search.rejected += int((~allowed).sum())
    mended = allowed & ~(within(size, eps) & (beyond_box == 0))
    if mended.any():
        points = points.index_put(
            (mended,), search.norm.project(points[mended], search.images[rows[mended]], eps[mended])
        )
    moved = allowed & (size > 0)
    if moved.any():
        search.query(rows[moved], points[moved])
