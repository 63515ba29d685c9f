"""Wide 3x3 convolutions with a quarter of the multiplications: Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

For forward passes on a CPU, where a folded network spends nearly all of its time multiplying.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from brinell.core.model import Forward, Model
from brinell.models.trial import gap

_TILE, _WINDOW = 4, 6
# With fewer channels or tiles than these, the transforms cost more than they save.
_LEAST_CHANNELS, _LEAST_TILES, _LEAST_SIDE = 64, 16, 7
# Values transformed at once, so that they stay in the cache; but enough tiles to repay reading the kernels.
_CHUNK, _CHUNK_TILES = 150_000, 128
_BATCH = 8
# Channels times side. A network with no layer this large gains nothing.
_LEAST_GAINFUL = 1024
# In units of a model's rounding noise, and far inside what counts as a near tie.
_AGREEMENT = 50


def _transforms() -> tuple[Tensor, ...]:
    """For the kernel, the input and the output: polynomials evaluated at five points and at infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64, device="cpu")

    def evaluation(terms: int) -> Tensor:
        powers = torch.arange(terms, device="cpu")
        return torch.cat([points[:, None] ** powers, (powers == terms - 1)[None]])

    matrices = evaluation(3), evaluation(_WINDOW).inverse().T.contiguous(), evaluation(_TILE).T.contiguous()
    return tuple(torch.kron(matrix, matrix).float() for matrix in matrices)


_KERNEL, _INPUT, _OUTPUT = _transforms()


@contextmanager
def quickest(model: Model, images: Tensor, *, keep_batch_size: bool) -> Iterator[None]:
    """For a while, screen with Winograd's method, if it agrees with the quick copy and has layers large enough.

    A timing would make the results depend on the machine's load. Model.classify leaves near ties to the deployed model.
    """
    usual = model.quick, model.batch_size
    if model.quick and model.draws == 1 and images.is_cpu and torch.get_num_threads() == 1:
        winograd, probe = Winograd(), images[:_BATCH]
        batch_size = model.batch_size if keep_batch_size else max(model.batch_size, _BATCH)
        rival = replace(model, quick=winograd.around(model.quick), batch_size=batch_size, passes=0)
        # Code that changes the precision or the gradient mode inside its pass keeps the usual copy.
        with suppress(RuntimeError, TypeError):
            logits = rival.screen(probe)
            if winograd.gainful and gap(logits, model.screen(probe)) <= _AGREEMENT * model.noise:
                model.quick, model.batch_size = rival.quick, rival.batch_size
        model.passes += rival.passes
    try:
        yield
    finally:
        model.quick, model.batch_size = usual


class Winograd(TorchFunctionMode):
    """Takes over the convolutions that it suits. It remembers each weight, so use it while they do not change."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: dict[Tensor, Tensor] = {}
        self.gainful = False
        self._seen: set[Tensor] = set()

    def around(self, forward: Forward) -> Forward:
        def faster(images: Tensor) -> Tensor:
            earlier, self._seen = self._seen, set()
            # A weight that is computed anew in each pass would otherwise pile up.
            self.kernels = {weight: kernel for weight, kernel in self.kernels.items() if weight in earlier}
            with self:
                return forward(images)

        return faster

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is not torch.conv2d or len(args) != 7:
            return func(*args, **(kwargs or {}))
        images, weight, bias = args[:3]
        self._seen.add(weight)
        if not _suits(images, weight, *args[3:]):
            return func(*args)
        self.gainful |= images.shape[1] * min(images.shape[2:]) >= _LEAST_GAINFUL
        if weight not in self.kernels:
            outputs, inputs = weight.shape[:2]
            self.kernels[weight] = (_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, inputs, outputs)
        return _convolve(images, self.kernels[weight], bias)


def _suits(images: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    plain = all(setting in (1, (1, 1), [1, 1]) for setting in (stride, padding, dilation, groups))
    if not (plain and images.is_cpu and images.dtype == torch.float32 and images.ndim == 4):
        return False
    count, _, height, width = images.shape
    large = min(height, width) >= _LEAST_SIDE and count * _tiles(height) * _tiles(width) >= _LEAST_TILES
    return large and weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= _LEAST_CHANNELS


def _tiles(side: int) -> int:
    return -(-side // _TILE)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """NumPy's BLAS is the faster one on AMD. Its threads would fight with torch's, had torch more than one."""
    return torch.from_numpy(left.numpy() @ right.numpy())


def _convolve(images: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
    (count, inputs, height, width), outputs = images.shape, kernels.shape[2]
    rows, columns = _tiles(height), _tiles(width)
    result = images.new_empty(count, rows, _TILE, columns, _TILE, outputs)
    size = max(_CHUNK // images[0].numel(), _CHUNK_TILES // (rows * columns), 1)
    # Every chunk goes into one frame, whose border stays zero.
    frame = images.new_zeros(min(size, count), rows * _TILE + 2, columns * _TILE + 2, inputs)
    windows = frame.unfold(1, _WINDOW, _TILE).unfold(2, _WINDOW, _TILE).permute(4, 5, 0, 1, 2, 3)
    for part, target in zip(images.permute(0, 2, 3, 1).split(size), result.split(size), strict=True):
        frame[: len(part), 1 : height + 1, 1 : width + 1] = part
        spectrum = _product(_INPUT, windows[:, :, : len(part)].reshape(_WINDOW**2, -1)).view(_WINDOW**2, -1, inputs)
        tiles = _product(_OUTPUT, _product(spectrum, kernels).flatten(1))
        tiles = tiles.view(_TILE, _TILE, len(part), rows, columns, outputs)
        torch.add(tiles.permute(2, 3, 0, 4, 1, 5), 0 if bias is None else bias, out=target)
    whole = result.view(count, rows * _TILE, columns * _TILE, outputs)
    return whole[:, :height, :width].contiguous().permute(0, 3, 1, 2)
