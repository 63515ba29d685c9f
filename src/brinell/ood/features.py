"""Detectors that read a network's features. Each score is larger for an input that seems unknown."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from brinell.ood.softmax import energy

Score = Callable[[Tensor], Tensor]
"""From features, one row per image, to scores."""
Head = tuple[Tensor, Tensor]
"""The weight and bias that turn features into logits."""

SCALE_PERCENTILE = 85
_NEIGHBOURS, _MOST_DIRECTIONS = 50, 1000
# Rows at a time, so that no float64 copy of all the training features is made.
_CHUNK = 512
# Below these shares, a variance and a length are the rounding of float32 features.
_NO_VARIANCE, _NO_LENGTH = 1e-10, 1e-4


def fit_detector(name: str, features: Tensor, labels: Tensor, head: Head | None = None) -> Score:
    """Fit knn, rmds, vim or scale to training features. The last two need the head."""
    if name in ("knn", "rmds"):
        return _knn(features, labels) if name == "knn" else _relative_mahalanobis(features, labels)
    if head is None or name not in ("vim", "scale"):
        raise ValueError(f"Cannot fit {name!r}: name knn or rmds, or name vim or scale and pass the head.")
    weight, bias = (part.detach().to(features.device, torch.float64) for part in head)
    return _vim(features, weight, bias) if name == "vim" else _scale(weight, bias)


def neighbours(labels: Tensor) -> int:
    """Which neighbour kNN measures. In a small set, the 50th would be of another class."""
    return max(min(_NEIGHBOURS, len(labels) // (2 * len(labels.unique()))), 1)


def principal_directions(width: int) -> int:
    return min(width // 2, _MOST_DIRECTIONS)


def _knn(training: Tensor, labels: Tensor) -> Score:
    """Sun et al. 2022."""
    k, lengths = neighbours(labels), training.norm(dim=1).clamp_min(1e-12)

    def score(features: Tensor) -> Tensor:
        cosines = (part @ training.T / lengths for part in functional.normalize(features.to(training)).split(_CHUNK))
        return (2 - 2 * torch.cat([part.topk(k).values[:, -1] for part in cosines]).double()).clamp_min(0).sqrt()

    return score


def _relative_mahalanobis(training: Tensor, labels: Tensor) -> Score:
    """Ren et al. 2021."""
    classes = [labels.to(training.device) == label for label in labels.unique().tolist()]
    means = torch.stack([_mean(training[members]) for members in classes])
    parts = (
        part - mean for members, mean in zip(classes, means, strict=True) for part in training[members].split(_CHUNK)
    )
    within, centre = _whitening(_scatter(parts) / len(training)), _mean(training)
    overall = _whitening(_scatter(part - centre for part in training.split(_CHUNK)) / len(training))
    whitened_means = (means - centre) @ within

    def score(features: Tensor) -> Tensor:
        centred = features.double() - centre
        return torch.cdist(centred @ within, whitened_means).amin(1).square() - (centred @ overall).square().sum(1)

    return score


def _vim(training: Tensor, weight: Tensor, bias: Tensor) -> Score:
    """Wang et al. 2022."""
    origin, width = -torch.linalg.pinv(weight) @ bias, training.shape[1]
    directions = torch.linalg.eigh(_scatter(part - origin for part in training.split(_CHUNK))).eigenvectors
    minor = directions[:, : width - principal_directions(width)]

    def measure(features: Tensor) -> tuple[Tensor, Tensor]:
        return ((features - origin) @ minor).norm(dim=1), functional.linear(features.double(), weight, bias)

    measured = map(measure, training.split(_CHUNK))
    residual, top = torch.cat([torch.stack([length, logits.amax(1)], 1) for length, logits in measured]).mean(0)
    # A negative factor would turn the score round, and a residual of pure rounding must not be blown up.
    factor = top.abs() / residual.clamp_min(_NO_LENGTH * training.norm(dim=1).mean())

    def score(features: Tensor) -> Tensor:
        length, logits = measure(features)
        return torch.addcmul(energy(logits), factor, length)

    return score


def _scale(weight: Tensor, bias: Tensor) -> Score:
    """Xu et al. 2024."""
    width = weight.shape[1]
    kept = max(width - round(width * SCALE_PERCENTILE / 100), 1)

    def score(features: Tensor) -> Tensor:
        features = features.double()
        ratio = (features.sum(1) / features.topk(kept).values.sum(1)).nan_to_num(1)
        return energy(functional.linear(features * ratio.exp()[:, None], weight, bias))

    return score


def _mean(features: Tensor) -> Tensor:
    return torch.stack([part.double().sum(0) for part in features.split(_CHUNK)]).sum(0) / len(features)


def _scatter(parts: Iterable[Tensor]) -> Tensor:
    return torch.as_tensor(sum(part.T @ part for part in parts))


def _whitening(covariance: Tensor) -> Tensor:
    """The root of the pseudo-inverse: directions in which nothing varies are left out."""
    variances, directions = torch.linalg.eigh(covariance)
    varies = variances > _NO_VARIANCE * variances[-1]
    return torch.as_tensor(directions[:, varies] / variances[varies].sqrt())
