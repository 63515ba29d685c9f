"""Wide 3x3 convolutions with a quarter of the multiplications: Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

For one CPU thread, where a folded network spends nearly all of its time multiplying.
"""

from typing import Any

import torch
from torch import Tensor

_TILE, _WINDOW = 4, 6
# With fewer channels or tiles than these, the transforms cost more than they save.
_LEAST_CHANNELS, _LEAST_TILES, _LEAST_SIDE = 64, 16, 7
# Values transformed at once, so that they stay in the cache; but enough tiles to repay reading the kernels.
_CHUNK, _CHUNK_TILES = 150_000, 128
# Channels times side. A network with no layer this large gains nothing.
_LEAST_GAINFUL = 1024


def _transforms() -> tuple[Tensor, ...]:
    """For the kernel, the input and the output: polynomials evaluated at five points and at infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64, device="cpu")

    def evaluation(terms: int) -> Tensor:
        powers = torch.arange(terms, device="cpu")
        return torch.cat([points[:, None] ** powers, (powers == terms - 1)[None]])

    matrices = evaluation(3), evaluation(_WINDOW).inverse().T.contiguous(), evaluation(_TILE).T.contiguous()
    return tuple(torch.kron(matrix, matrix).float() for matrix in matrices)


_KERNEL, _INPUT, _OUTPUT = _transforms()
_FORWARD = _INPUT, _OUTPUT
# The gradient is a convolution with each kernel mirrored. Mirroring the tiles in its place spares a second set.
_BACKWARD = _INPUT.flip(1), _OUTPUT.flip(0)


def suits(images: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    plain = all(setting in (1, (1, 1), [1, 1]) for setting in (stride, padding, dilation, groups))
    if not (plain and images.is_cpu and images.dtype == torch.float32 and images.ndim == 4):
        return False
    count, _, height, width = images.shape
    large = min(height, width) >= _LEAST_SIDE and count * _tiles(height) * _tiles(width) >= _LEAST_TILES
    return large and weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= _LEAST_CHANNELS


def gains_much(images: Tensor) -> bool:
    return images.shape[1] * min(images.shape[2:]) >= _LEAST_GAINFUL


class Winograd:
    """It remembers each weight, so these must not change. Only the images get a gradient."""

    def __init__(self) -> None:
        self._kernels: dict[Tensor, Tensor] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """The kernels are four times the size of the weights, and a worker can derive them itself."""
        return Winograd, ()

    def __call__(self, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if weight not in self._kernels:
            outputs, inputs = weight.shape[:2]
            self._kernels[weight] = (_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, inputs, outputs)
        result: Tensor = _Convolution.apply(images, self._kernels[weight], bias)
        return result


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
        context.kernels = kernels
        return _convolve(images.detach(), kernels, bias, *_FORWARD)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _convolve(gradient, context.kernels.mT, None, *_BACKWARD), None, None


def _tiles(side: int) -> int:
    return -(-side // _TILE)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """NumPy's BLAS is the faster one on AMD. Its threads would fight with torch's, had torch more than one."""
    return torch.from_numpy(left.numpy() @ right.numpy())


def _convolve(images: Tensor, kernels: Tensor, bias: Tensor | None, into: Tensor, back: Tensor) -> Tensor:
    (count, inputs, height, width), outputs = images.shape, kernels.shape[2]
    rows, columns = _tiles(height), _tiles(width)
    shape = count, outputs, rows * _TILE, columns * _TILE
    whole = torch.empty(shape, dtype=images.dtype, device="cpu", memory_format=torch.channels_last)
    result = whole.permute(0, 2, 3, 1).view(count, rows, _TILE, columns, _TILE, outputs)
    size = max(_CHUNK // images[0].numel(), _CHUNK_TILES // (rows * columns), 1)
    # Every chunk goes into one frame, whose border stays zero.
    frame = images.new_zeros(min(size, count), rows * _TILE + 2, columns * _TILE + 2, inputs)
    windows = frame.unfold(1, _WINDOW, _TILE).unfold(2, _WINDOW, _TILE).permute(4, 5, 0, 1, 2, 3)
    for part, target in zip(images.permute(0, 2, 3, 1).split(size), result.split(size), strict=True):
        frame[: len(part), 1 : height + 1, 1 : width + 1] = part
        spectrum = _product(into, windows[:, :, : len(part)].reshape(_WINDOW**2, -1)).view(_WINDOW**2, -1, inputs)
        tiles = _product(back, _product(spectrum, kernels).flatten(1))
        tiles = tiles.view(_TILE, _TILE, len(part), rows, columns, outputs)
        torch.add(tiles.permute(2, 3, 0, 4, 1, 5), 0 if bias is None else bias, out=target)
    # A view could not be changed in place by the next layer.
    exact = whole.shape[2:] == (height, width)
    return whole if exact else whole[:, :, :height, :width].clone(memory_format=torch.channels_last)
