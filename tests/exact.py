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


def confidence_distances(model, norm, confidence):
    """For a few pixels only: the odds against the label are convex, so each direction is tried by brute force.

    The best change is a steepest one for some mix of the rivals' weights. Mixes come from a grid, and are refined.
    """
    weight, bias = model.weight.detach().double(), model.bias.detach().double()
    images, labels = model.images.flatten(1).double()[:, None], model.labels[:, None, None]
    dice, count = torch.Generator().manual_seed(0), len(weight)
    mixes = torch.cat([torch.eye(count), (4 * torch.randn(60, count, generator=dice)).softmax(1)]).double()
    own = torch.nn.functional.one_hot(model.labels, count)[:, None].bool()

    def fails(eps):
        shares = mixes.masked_fill(own, 0)
        for _ in range(6):
            slope = (shares - own * shares.sum(2, keepdim=True)) @ weight
            logits = (images + _steepest(images, slope, eps[:, None, None], norm)) @ weight.T + bias
            shares = logits.masked_fill(own, -torch.inf).softmax(2)
        return _unsure(logits, labels, confidence).any(1)

    low, high = torch.zeros(len(images)).double(), torch.full((len(images),), 1.0 if norm == "linf" else 8.0).double()
    for _ in range(14):
        failed = fails(middle := (low + high) / 2)
        low, high = low.where(failed, middle), middle.where(failed, high)
    return high.where(fails(high), torch.inf) * ~_unsure(images @ weight.T + bias, labels, confidence)[:, 0]


def _unsure(logits, labels, confidence):
    probability = logits.softmax(2).gather(2, labels.expand(-1, logits.shape[1], 1))[..., 0]
    return (probability < confidence) | (logits.argmax(2) != labels[..., 0])


def _steepest(images, slope, eps, norm):
    """The change within ball and box that gains most along the slope."""
    room = (1 - images).where(slope > 0, images)
    if norm == "linf":
        return room.minimum(eps) * slope.sign()
    if norm == "l1":
        order = slope.abs().argsort(2, descending=True)
        sizes = room.gather(2, order)
        return sizes.scatter(2, order, (eps - sizes.cumsum(2) + sizes).clamp_min(0).minimum(sizes)) * slope.sign()
    unit, factor = torch.nn.functional.normalize(slope.abs(), dim=2), eps
    for _ in range(8):
        factor = factor * eps / (unit * factor).minimum(room).norm(dim=2, keepdim=True).clamp_min(1e-9)
    return (unit * factor).minimum(room) * slope.sign()
