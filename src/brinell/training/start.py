"""Tell a new model from a trained one, and a trained one from one that is set up wrongly."""

import torch

from brinell.evaluation.sanity import try_some_images
from brinell.evaluation.setup import Setup

_IMAGES = 128
_SURE, _ONE_ANSWER = 0.6, 0.9
# Of the way from chance to 100%: a model below this has learned nothing yet.
_NEAR_CHANCE = 0.25


def starts_from_scratch(setup: Setup) -> bool:
    """A model that is sure of varied answers has been trained, so if they are wrong it is refused as in a run."""
    model, given = setup.prepared.model, setup.test
    positions = sorted(torch.randperm(len(given), generator=torch.Generator().manual_seed(0))[:_IMAGES].tolist())
    batch = given.batch(positions)
    confidence, answers = model.logits(batch.images.to(model.device)).softmax(1).cpu().max(1)
    chance = 1 / model.class_count
    sure = confidence.mean() > chance + _SURE * (1 - chance)
    if sure and answers.bincount().max() < _ONE_ANSWER * len(answers):
        try_some_images(setup)
    # Class by class, so that always giving the commonest answer counts for nothing.
    recalls = [(answers[batch.labels == label] == label).float().mean() for label in batch.labels.unique()]
    return bool(torch.stack(recalls).mean() < chance + _NEAR_CHANCE * (1 - chance))
