"""The camera's angle, and warps."""

import math

import torch
from torch import Generator, Tensor

from brinell.corruptions.line_maps import smoothed
from brinell.corruptions.tools import coordinates, draw_each, sampled, turned, uniform

# In lengths of the longer side: about what a phone's main camera needs to frame a page.
_CAMERA_DISTANCE = 1.5


def rotation(images: Tensor, _: Generator, degrees: float) -> Tensor:
    """Anticlockwise."""
    return _on_backdrop(images, *turned(*coordinates(images), images.new_tensor(-math.radians(degrees))))


def tilt(images: Tensor, dice: Generator, degrees: float) -> Tensor:
    """The picture as a flat card, turned away from the camera about a random line through its centre."""
    axis, angle = draw_each(images, dice, 0, math.tau), math.radians(degrees)
    (x, y), cos, sin = coordinates(images), axis.cos(), axis.sin()
    slope, shrink = math.sin(angle) / (_CAMERA_DISTANCE * max(images.shape[2:])), 1 - math.cos(angle)
    # Rays above the card's horizon never meet it, and are sent far outside.
    depth = (math.cos(angle) + x * (slope * sin) - y * (slope * cos)).clamp_(min=1e-4)
    # Only distances across the axis are foreshortened.
    along = x * (shrink * cos) + y * (shrink * sin)
    return _on_backdrop(images, (x - along * cos).div_(depth), (y - along * sin).div_(depth))


def _on_backdrop(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """What comes into view has the mean colour of the image's rim. Black would be a perturbation of its own."""
    rim = torch.cat([images[:, :, 0], images[:, :, -1], images[:, :, :, 0], images[:, :, :, -1]], 2)
    backdrop = rim.mean(2)[:, :, None, None]
    return sampled(images - backdrop, x, y, "zeros").add_(backdrop)


def elastic_transform(images: Tensor, dice: Generator, pixels: float) -> Tensor:
    """Ripples that move a pixel by this much, as a root mean square."""
    shifts = _ripples(images, dice, max(0.02 * min(images.shape[2:]), 1.5))
    shifts *= pixels / shifts.square().sum(1, keepdim=True).mean((2, 3), keepdim=True).sqrt()
    x, y = coordinates(images)
    return sampled(images, x + shifts[:, 0], y + shifts[:, 1], "reflection")


def elastic_preset(images: Tensor, dice: Generator, amplitude: float, sigma: float, jitter: float) -> Tensor:
    """Ripples on an affine map that moves three anchors. The parameters are shares of the shorter side."""
    side = min(images.shape[2:])
    anchors = torch.tensor([[1.0, 1], [1, -1], [-1, -1]]).expand(len(images), 3, 2) * side / 3
    moved = anchors + uniform(anchors, dice, *anchors.shape, low=-jitter * side, high=jitter * side)
    back = torch.linalg.solve(torch.cat([moved, torch.ones(len(images), 3, 1)], 2), anchors).to(images)
    shifts = _ripples(images, dice, sigma * side).mul_(amplitude * side)
    x, y = coordinates(images)
    weights = back[:, :, :, None, None]
    places = weights[:, 0] * (x + shifts[:, :1]) + weights[:, 1] * (y + shifts[:, 1:]) + weights[:, 2]
    return sampled(images, places[:, 0], places[:, 1], "reflection")


def _ripples(images: Tensor, dice: Generator, sigma: float) -> Tensor:
    return smoothed(uniform(images, dice, len(images), 2, *images.shape[2:], low=-1), sigma, mirror=True)
