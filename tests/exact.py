"""Exact breaking distances of a linear model, in every norm and for every criterion, by convex programming."""

import numpy as np
import torch
from scipy import optimize


def distance_to_region(image, normals, gaps, norm):
    """The smallest change that keeps the image in [0, 1] and has normals @ change >= gaps."""
    image, size = image.flatten().double().numpy(), image.numel()
    scale = np.abs(normals).max()
    normals, gaps, box = normals / scale, gaps / scale, np.stack([-image, 1 - image], 1)
    if norm == "l2":
        return _l2_distance(normals, gaps, box)
    if norm == "l1":
        bounds = [(0, room) for room in (*(1 - image), *image)]
        found = optimize.linprog(np.ones(2 * size), np.hstack([-normals, normals]), -gaps, bounds=bounds)
    else:
        pixels, radius = np.vstack([np.eye(size), -np.eye(size)]), -np.ones((2 * size, 1))
        rows = np.block([[-normals, np.zeros((len(gaps), 1))], [pixels, radius]])
        limits = np.concatenate([-gaps, np.zeros(2 * size)])
        found = optimize.linprog(np.eye(size + 1)[-1], rows, limits, bounds=[*box, (0, None)])
    return found.fun if found.success else np.inf


def _l2_distance(normals, gaps, box):
    """Through the dual, which has one variable for each constraint."""

    def dual(weights):
        change = (weights @ normals).clip(*box.T)
        short = gaps - normals @ change
        return -(change @ change / 2 + weights @ short), -short

    options = {"ftol": 1e-15, "gtol": 1e-12}
    found = optimize.minimize(dual, np.zeros(len(gaps)), jac=True, bounds=[(0, 1e4)] * len(gaps), options=options)
    return np.sqrt(-2 * found.fun)


def distances(model, norm, wanted=None, lead=0.0):
    """`wanted` lists the classes that count (default: any wrong one); `lead` is a margin that is already too small."""
    weight, logits = model.weight.detach().double().numpy(), model(model.images).detach().double().numpy()
    found = []
    for image, label, scores in zip(model.images, model.labels.tolist(), logits, strict=True):
        rivals = [rival for rival in range(len(weight)) if rival != label] if wanted is None else wanted
        others = [other for other in range(len(weight)) if other not in rivals]
        regions = [(weight[rival] - weight[others], scores[others] - scores[rival] - lead) for rival in rivals]
        found.append(np.inf if label in rivals else _nearest(image, regions, norm))
    return torch.tensor(found)


def _nearest(image, regions, norm):
    """Leaving out the box and all but one constraint gives a lower bound, which spares most of the programs."""
    dual = {"linf": 1, "l2": 2, "l1": np.inf}[norm]
    bounds = [(gaps / np.linalg.norm(normals, dual, axis=1)).max() for normals, gaps in regions]
    best = np.inf
    for index in np.argsort(bounds):
        if bounds[index] < best:
            best = min(best, distance_to_region(image, *regions[index], norm))
    return best
