"""Versions of the linear model whose every change is known."""

import copy

import torch
from torch import nn


class Mistaken(nn.Module):
    """Gives the next class to some of the model's images, and to whatever is near them."""

    def __init__(self, model, positions):
        super().__init__()
        self.model = model
        self.register_buffer("known", model.images[list(positions)].flatten(1))

    def forward(self, images):
        logits, near = self.model(images), torch.cdist(images.detach().flatten(1), self.known).amin(1) < 1
        return torch.where(near[:, None], logits.roll(1, 1), logits)


def brittle(model, strength=1.0):
    """The same logits on the model's images, with weights added that only an attack can reach."""
    other, dice = copy.deepcopy(model), torch.Generator().manual_seed(1)
    unseen = torch.linalg.svd(model.images.flatten(1).double()).Vh[len(model.images) :].float()
    other.weight.data += strength * torch.randn(len(model.weight), len(unseen), generator=dice) @ unseen
    return other


def shaken(model, strength=0.3):
    """Other weights, which get some of the model's images wrong."""
    other = copy.deepcopy(model)
    other.weight.data += strength * torch.randn(model.weight.shape, generator=torch.Generator().manual_seed(1))
    other.bias.data = -0.5 * other.weight.data.sum(1)
    return other
