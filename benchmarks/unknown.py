"""Unknown inputs: each detector against an independent computation, and the search for copies in training.

python -m benchmarks.unknown SHARED [detectors] [copies] [speed]
"""

import io
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from PIL import Image, ImageEnhance
from scipy import special, stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import brinell
from brinell.analysis.unknown.layout import Overlap
from brinell.demo.documents import CLASSES, photograph

Array = NDArray[np.float64]
Pixels = NDArray[np.uint8]
UNKNOWN_SETS = ("cifar100_ood", "textures_ood")
NEIGHBOUR, COPIED = 50, 300


def reference_scores(
    features: Array, training: Array, labels: NDArray[np.int64], weight: Array, bias: Array, k: int = NEIGHBOUR
) -> dict[str, Array]:
    """Straight from the papers, in float64. Larger for unknown inputs."""
    logits, width = features @ weight.T + bias, features.shape[1]
    means = {label: training[labels == label].mean(0) for label in np.unique(labels)}
    within = EmpiricalCovariance(assume_centered=True).fit(training - np.stack([means[label] for label in labels]))
    nearest_class = np.min([within.mahalanobis(features - mean) for mean in means.values()], 0)

    origin = -np.linalg.pinv(weight) @ bias
    principal = np.linalg.svd(training - origin, full_matrices=False)[2][: width // 2]

    def residual(rows: Array) -> Array:
        return np.linalg.norm((rows - origin) - (rows - origin) @ principal.T @ principal, axis=1)

    alpha = (training @ weight.T + bias).max(1).mean() / residual(training).mean()
    top = np.sort(features, 1)[:, round(0.85 * width) :]
    scaled = features * np.exp(features.sum(1) / top.sum(1))[:, None]
    return {
        "softmax": -special.softmax(logits, 1).max(1),
        "max-logit": -logits.max(1),
        "energy": -special.logsumexp(logits, 1),
        "entropy": stats.entropy(special.softmax(logits, 1), axis=1),
        "knn": NearestNeighbors(n_neighbors=k).fit(normalize(training)).kneighbors(normalize(features))[0][:, -1],
        "rmds": nearest_class - EmpiricalCovariance().fit(training).mahalanobis(features),
        "vim": alpha * residual(features) - special.logsumexp(logits, 1),
        "scale": -special.logsumexp(scaled @ weight.T + bias, 1),
    }


def detectors(shared: Path) -> None:
    """The reference cuts the graph before its pooling, and does the pooling and the last layer in NumPy."""
    file, data = shared / "models" / "cifar10_resnet20_std.onnx", shared / "data"
    model = onnx.shape_inference.infer_shapes(onnx.load(file))
    pool, _, last = model.graph.node[-3:]
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    weight, bias = (stored[name].astype(float) for name in last.input[1:])
    entry = model.graph.input[0].name
    trunk = onnx.utils.Extractor(model).extract_model([entry], [pool.input[0]])
    session = onnxruntime.InferenceSession(trunk.SerializeToString())

    def features(name: str) -> Array:
        images = np.load(data / f"{name}.npz")["images"].transpose(0, 3, 1, 2).astype(np.float32) / 255
        maps = (session.run(None, {entry: part})[0] for part in np.array_split(images, 50))
        return np.concatenate([part.astype(float).mean((2, 3)) for part in maps])

    fitted = features("cifar10_train"), np.load(data / "cifar10_train.npz")["labels"], weight, bias
    known = reference_scores(features("cifar10_test"), *fitted)
    sets = [data / f"{name}.npz" for name in UNKNOWN_SETS]
    run = brinell.evaluate(file, data / "cifar10_test.npz", only="ood", ood=sets, train=data / "cifar10_train.npz")
    print("| Set | Detector | AUROC | Independent | Gap in points |\n|---|---|---|---|---|")
    for name in UNKNOWN_SETS:
        for detector, unknown in reference_scores(features(name), *fitted).items():
            truth = np.r_[np.zeros(len(known[detector])), np.ones(len(unknown))]
            theirs = 100 * roc_auc_score(truth, np.r_[known[detector], unknown])
            ours = 100 * run.summary.ood[name].detectors[detector].auroc
            print(f"| {name} | {detector} | {ours:.2f} | {theirs:.2f} | {abs(ours - theirs):.4f} |")


def jpeg(picture: Image.Image, quality: int) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def resized(picture: Image.Image, factor: float) -> Image.Image:
    size = [round(side * factor) for side in picture.size]
    return picture.resize(size, Image.Resampling.BILINEAR).resize(picture.size, Image.Resampling.BILINEAR)


def brighter(picture: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(factor)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG 90": lambda picture: jpeg(picture, 90),
    "JPEG 75": lambda picture: jpeg(picture, 75),
    "JPEG 50": lambda picture: jpeg(picture, 50),
    "size x2": lambda picture: resized(picture, 2),
    "size x0.75": lambda picture: resized(picture, 0.75),
    "size x0.5": lambda picture: resized(picture, 0.5),
    "10% brighter": lambda picture: brighter(picture, 1.1),
    "20% brighter": lambda picture: brighter(picture, 1.2),
    "x1.5, 10%, JPEG 75": lambda picture: jpeg(brighter(resized(picture, 1.5), 1.1), 75),
}


def changed(images: Pixels, change: Callable[[Image.Image], Image.Image]) -> Pixels:
    return np.stack([np.atleast_3d(change(Image.fromarray(image.squeeze()))) for image in images])


def overlap(test: Pixels, train: Pixels) -> Overlap:
    def model(images: torch.Tensor) -> torch.Tensor:
        return torch.stack([images.mean((1, 2, 3)) + 1, -images.mean((1, 2, 3))], 1)

    found = brinell.evaluate(model, (test, [0] * len(test)), train=train, only=[]).summary.train_overlap
    assert found is not None
    return found


def copies(shared: Path) -> None:
    digits, photos, others = (
        np.load(shared / "data" / f"{name}.npz")["images"] for name in ("mnist_test", "cifar10_test", "cifar10_train")
    )
    forms = photograph([*CLASSES.values()], 3000, seed=0)[0]
    distinct = {
        "MNIST": (digits[:5000], digits[5000:]),
        "CIFAR-10": (photos, others),
        "demo documents": (forms[:1000], forms[1000:]),
    }
    for name, (test, train) in distinct.items():
        alarms = [(seen.position, seen.training_position, seen.difference) for seen in overlap(test, train).images]
        print(f"{name}, {len(test):,} x {len(train):,} distinct images: reported {alarms}")
        # Each change gets test images of its own, and its copies are scattered among the training images.
        groups = np.arange(min(COPIED, len(test) // len(CHANGES)) * len(CHANGES)).reshape(len(CHANGES), -1)
        made = [changed(test[group], change) for group, change in zip(groups, CHANGES.values(), strict=True)]
        mixed = np.random.default_rng(0).permutation(np.concatenate([train, *made]))
        seen = [image.position for image in overlap(test, mixed).images]
        for title, group in zip(CHANGES, groups, strict=True):
            print(f"  {title}: found {np.isin(group, seen).sum()} of {len(group)}")


def speed(shared: Path) -> None:
    """Digits are the slow case, as many pairs look alike. Shifts and mirrors make 50,000 of them."""
    digits = np.load(shared / "data" / "mnist_test.npz")["images"]
    train = np.concatenate([np.roll(digits[:, ::-1, ::-1], shift, 2) for shift in range(-2, 3)])
    started = time.process_time()
    found = overlap(digits, train)
    print(
        f"{len(digits):,} x {len(train):,}: {time.process_time() - started:.0f} s of CPU, {found.seen.count} reported"
    )


if __name__ == "__main__":
    parts = {"detectors": detectors, "copies": copies, "speed": speed}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
