"""A linear model, whose exact breaking distances are known."""

import itertools

import torch
from torch import nn


class Linear(nn.Module):
    """Comes with images in [0.25, 0.75] on the 8-bit grid, labelled by its own predictions."""

    def __init__(self, classes=3, count=40, shape=(3, 8, 8), scale=1.0, seed=0):
        super().__init__()
        dice = torch.Generator().manual_seed(seed)
        self.images = torch.randint(64, 192, (count, *shape), generator=dice) / 255
        self.weight = nn.Parameter(scale * torch.randn(classes, self.images[0].numel(), generator=dice))
        self.bias = nn.Parameter(-0.5 * self.weight.detach().sum(1))
        self.labels = self(self.images).argmax(1)

    def forward(self, images):
        return images.flatten(1) @ self.weight.T + self.bias

    @property
    def data(self):
        return self.images, self.labels

    @property
    def distances(self):
        weight = self.weight.detach().double()
        logits = self.images.flatten(1).double() @ weight.T + self.bias.detach()
        margins = logits.gather(1, self.labels[:, None]) - logits
        return (margins / torch.cdist(weight[self.labels], weight, p=1)).nan_to_num(torch.inf).amin(1)

    @property
    def eps(self):
        """A radius that about half of the images survive, well clear of each one's distance."""
        ordered = self.distances.sort().values.tolist()
        third = len(ordered) // 3
        low, high = max(itertools.pairwise(ordered[third : len(ordered) - third]), key=lambda gap: gap[1] - gap[0])
        return (low + high) / 2

    @property
    def survivors(self):
        return (self.distances > self.eps).tolist()
