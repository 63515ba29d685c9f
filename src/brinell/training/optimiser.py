"""AdamW, with a rate for each layer that suits the size of its weights and how much it has learned."""

import math
import statistics

import torch
from torch import Tensor

# A layer's peak rate, as a share of its typical weight, in a network of up to so many layers.
_NEW, _TRAINED, _SHALLOW = 0.2, 0.03, 4
_LEAST_SIZE, _LARGEST_RATE = 0.01, 0.01
_DECAY = 0.05


def _looks_new(weight: Tensor) -> bool:
    """Initial weights are uniform or normal, with a kurtosis of at most 3. Long training gives heavier tails."""
    centred = weight.detach().double() - weight.detach().double().mean()
    kurtosis = float(centred.pow(4).mean() / centred.square().mean().square())
    return not kurtosis > 3 + 4 * math.sqrt(24 / weight.numel())


def make_optimiser(parameters: list[Tensor], rate: float | None, *, from_scratch: bool) -> torch.optim.AdamW:
    """Each group keeps its "peak" rate. A trained body under a new head is still only fine-tuned."""
    layers = [parameter for parameter in parameters if parameter.ndim > 1]
    rest = [parameter for parameter in parameters if parameter.ndim <= 1]
    # The changes of all layers add up in the answer.
    damping = math.sqrt(_SHALLOW / max(len(layers), _SHALLOW))
    rates = [rate or damping * _own_rate(weight, from_scratch and _looks_new(weight)) for weight in layers or rest]
    groups = [
        {"params": [weight], "peak": peak, "weight_decay": _DECAY} for weight, peak in zip(layers, rates, strict=False)
    ]
    return torch.optim.AdamW([*groups, {"params": rest, "peak": statistics.median(rates), "weight_decay": 0}])


def _own_rate(weight: Tensor, new: bool) -> float:
    size = max(float(weight.detach().square().mean().sqrt()), _LEAST_SIZE)
    return min((_NEW if new else _TRAINED) * size, _LARGEST_RATE)
