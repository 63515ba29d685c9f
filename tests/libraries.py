"""Read a case library as a stranger would, and make models to replay it on."""

import copy
import csv

import numpy as np
import torch
from PIL import Image

import brinell

QUICK = {"only": "adversarial", "effort": "quick", "eps": 8 / 255}


def manifest(library):
    with (library / "manifest.csv").open(encoding="utf-8-sig", newline="") as file:
        return [*csv.DictReader(file)]


def levels(library, file):
    return torch.tensor(np.atleast_3d(Image.open(library / file))).permute(2, 0, 1)[None].long()


def answer(model, library, file):
    return int(model(levels(library, file) / 255).argmax())


def change(library, row):
    return (levels(library, row["file"]) - levels(library, row["clean_file"])).flatten().double() / 255


def fill(model, library, data=None, **options):
    return brinell.evaluate(model, data or model.data, cases=library, **QUICK | options).summary


def other_weights(model, added):
    """A model that agrees with this one on its clean images, and differs away from them."""
    other, flat = copy.deepcopy(model), model.images.flatten(1) - 0.5
    added = added - added @ torch.linalg.pinv(flat) @ flat
    other.weight.data += added
    other.bias.data -= 0.5 * added.sum(1)
    return other


def retrained(model):
    """It is easier to break, yet the old perturbations lead away from its failures."""
    return other_weights(model, -3 * model.weight.detach())
