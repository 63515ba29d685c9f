"""Reach a network's feature vector: the input of the layer that makes its logits."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brinell.core.model import Model
from brinell.errors import InputError
from brinell.models.layers import Layer, Layers, Watch

# Of how far the logits vary between images. Half precision and 8-bit outputs stay within it.
_AGREEMENT = 0.03
_NOISY_COPIES, _NOISE = 4, 0.25


@dataclass(frozen=True)
class Tap:
    layer: str
    watch: Watch
    sample: Tensor
    """The features of a few images."""
    head: tuple[Tensor, Tensor] | None
    """The weight and bias that turn the features into the logits, if a linear layer does."""
    harmless: bool
    """Whether watching leaves the logits as they are to the last bit, so that one pass can give both."""

    def read(self, model: Model, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and features, from one pass."""
        logits, features, _ = _observe(model, self.watch, images)
        if features is None or features.shape[1] != self.sample.shape[1]:
            raise InputError(f"The model does not always run {self.layer}: name another layer with --features.")
        return logits, features


def find_tap(layers: Layers, model: Model, images: Tensor, name: str | None) -> Tap | None:
    """The layer of that name, or else the last linear one whose output is seen to be the logits."""
    # With noisy copies, the logits vary even where there is one image.
    copies = images[torch.arange(_NOISY_COPIES) % len(images)]
    noise = torch.rand(copies.shape, generator=torch.Generator().manual_seed(0)).to(images)
    probe = torch.cat([images, copies.lerp(noise, _NOISE)])
    named = layers.named(name) if name else None
    found = None
    for watch in layers.last_linear():
        logits, features, layer = _observe(model, watch, probe)
        if features is not None and layer and (head := _head(layer, features, logits)):
            found = Tap(layer.name, watch, features, head, _harmless(model, probe, logits))
            break
    if not (name and named):
        return found
    logits, features, _ = _observe(model, named, probe)
    if features is None:
        raise InputError(f"--features {name} does not get one row of floats per image: name another layer.")
    head = _head(Layer(name, features, *found.head), features, logits) if found and found.head else None
    return Tap(name, named, features, head, _harmless(model, probe, logits))


def only_differences(logits: Tensor) -> bool:
    """Whether these are log-probabilities, or one logit beside a zero: their level then says nothing."""
    logits = logits[logits.isfinite().any(1) & ~logits.isnan().any(1)]
    # Quantised probabilities do not quite sum to one.
    normalised = bool((logits.logsumexp(1).abs() < 0.06).all() and (logits <= 0).all())
    return normalised or (logits.shape[1] == 2 and not logits[:, 0].any())


def _harmless(model: Model, probe: Tensor, watched: Tensor) -> bool:
    return model.draws > 1 or torch.allclose(model.draw(probe), watched, 0, 0, equal_nan=True)


def _observe(model: Model, watch: Watch, images: Tensor) -> tuple[Tensor, Tensor | None, Layer | None]:
    logits, rows, layer = [], [], None
    for part in images.split(model.batch_size):
        with watch() as seen:
            logits.append(model.draw(part))
        if seen and (layer := seen[0]).inputs.is_floating_point() and layer.inputs.ndim:
            # A graph with a fixed batch size is run several times, and its last batch is filled up.
            features = torch.cat([_pooled(call.inputs) for call in seen])
            if 0 <= len(features) - len(part) < len(seen[0].inputs):
                rows.append(features[: len(part)].to(images.device))
    return torch.cat(logits), torch.cat(rows) if len(rows) == len(logits) else None, layer


def _pooled(inputs: Tensor) -> Tensor:
    """One row per image: maps are averaged over their pixels, and sequences over their tokens."""
    inputs = torch.atleast_2d(inputs.detach().float())
    if sum(side > 1 for side in inputs.shape[1:]) <= 1:
        return inputs.flatten(1)
    return inputs.mean(1) if inputs.ndim == 3 else inputs.flatten(2).mean(2)


def _head(layer: Layer, features: Tensor, logits: Tensor) -> tuple[Tensor, Tensor] | None:
    """The layer's weight and bias, if they turn these features into these logits."""
    if layer.weight is None:
        return None
    weight = layer.weight.detach().to(logits.device, torch.float64)
    bias = torch.zeros_like(weight[:, 0])
    if layer.bias is not None and layer.bias.numel() == len(bias):
        bias = layer.bias.detach().to(bias).flatten()
    if len(weight) == 1:
        # One logit stands for two classes, and neither is to be favoured.
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    finite = logits.isfinite().all(1) & features.isfinite().all(1)
    if weight.shape != (logits.shape[1], features.shape[1]) or finite.sum() < 2:
        return None
    made, wanted = features[finite].double() @ weight.T + bias, logits[finite].double()
    if only_differences(logits):
        made, wanted = made - made.mean(1, keepdim=True), wanted - wanted.mean(1, keepdim=True)
    # A later step may divide by a temperature, or add the bias.
    ours, theirs = made - made.mean(0), wanted - wanted.mean(0)
    factor = (ours * theirs).sum() / ours.square().sum()
    agrees = (theirs - factor * ours).abs().max() < _AGREEMENT * theirs.abs().max()
    return (factor * weight, factor * bias + (wanted - factor * made).mean(0)) if agrees else None
