"""Run a Network on a few images to learn what it is, and build the Model that the tests use."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from brinell.config import Config, OutputKind
from brinell.core.model import Model
from brinell.errors import InputError, first_line
from brinell.models.access import restrict
from brinell.models.network import Network
from brinell.models.randomness import DRAWS, first_and_spread
from brinell.models.scorer import Scorer
from brinell.models.stand_in import choose_stand_in
from brinell.models.trial import gap

PROBE_IMAGES = 4

# All are shares of a typical logit.
_ROUNDING, _LAST_BITS = 1e-5, 5e-7
_FAITHFUL = 1e-3
_UNSTABLE = 0.05


@dataclass(frozen=True)
class Prepared:
    model: Model
    output_kind: OutputKind | Literal["labels"]
    probe_logits: Tensor


def prepare(network: Network, modules: list[nn.Module], images: Tensor, config: Config) -> Prepared:
    """Call inside `isolated`, with the modules that it yields."""
    probe = _probe_images(images.to(network.device), network.eight_bit)
    if service := network.service:
        from brinell.models.served.prepare import served_model  # noqa: PLC0415 - httpx2 is slow to import

        model, logits = served_model(network, service, probe)
        return Prepared(restrict(model, config), "labels" if model.access == "labels" else service.reading.kind, logits)
    scorer = Scorer(network, modules, config.output)
    deployed = scorer.logits_of(network.forward)
    try:
        scorer.dtype = scorer.detect_dtype(probe)
        scorer.kind = config.output_kind or scorer.detect_kind(probe)
        logits, spread = first_and_spread(deployed, probe)
        with torch.no_grad():
            alone = torch.cat([deployed(image[None]) for image in probe[:2]])
    except InputError:
        raise
    except Exception as error:
        shape = "x".join(map(str, probe.shape[1:]))
        raise InputError(
            f"The model failed on {shape} images, channels first, on {network.device} ({first_line(error)}): "
            "check that the images have the layout and size that it takes, and the device."
        ) from error

    scale = float(logits.topk(2).values.abs().amax(1).nanmedian().nan_to_num(0, 0, 0))
    # A shift of all logits changes no margin, and costs only its own rounding.
    width = float((logits.amax(1) - logits.amin(1)).nanmedian().nan_to_num(0))
    rounding = max(_ROUNDING * min(scale, width), _LAST_BITS * scale)
    jitter = gap(alone, logits[:2])
    random = spread > _FAITHFUL * scale
    unstable = not random and jitter > _UNSTABLE * scale
    model = Model(
        deployed,
        None,
        logits.shape[1],
        network.device,
        config.batch_size or usual_batch_size(probe),
        # Integer arithmetic is exact, and its ties are real wrong answers.
        noise=max(0 if network.quantised else rounding, 0 if random or unstable else 4 * max(jitter, spread)),
        eight_bit=network.eight_bit,
        unstable=unstable,
        draws=DRAWS if random else 1,
        sigmoid_per_class=scorer.sigmoid_per_class,
    )
    if config.access in (None, "white-box"):
        model.source = choose_stand_in(
            model, scorer, probe, logits, _FAITHFUL * scale, keep_batch_size=bool(config.batch_size)
        )
    model.passes += scorer.passes
    return Prepared(restrict(model, config), scorer.kind, logits)


def model_hash(network: Network, modules: list[nn.Module], prepared: Prepared) -> str:
    digest = hashlib.sha256(b"".join(network.source))
    tensors = [leaf for leaf in tree_leaves([module.state_dict() for module in modules]) if isinstance(leaf, Tensor)]
    digest.update(network.preprocess.source if network.preprocess else b"")
    unnamed_step = network.preprocess and not network.preprocess.source
    if (
        unnamed_step
        or network.service
        or (not network.source and not (tensors and isinstance(network.forward, nn.Module)))
    ):
        # A function, a frozen module or a service may hold weights anywhere, so it is also known by its answers.
        tensors.append(prepared.probe_logits)
    for tensor in tensors:
        dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        digest.update(dense.cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _probe_images(images: Tensor, eight_bit: bool) -> Tensor:
    """A few of the user's images, every second one with noise, so that no two are alike."""
    probe = images[torch.arange(PROBE_IMAGES) % len(images)]
    noise = torch.randint(-4, 5, probe[1::2].shape, generator=torch.Generator().manual_seed(0)).to(probe)
    probe[1::2] += noise / (255 if eight_bit else 256)
    return probe.clamp_(0, 1)


def usual_batch_size(images: Tensor) -> int:
    """On a CPU, a batch is fastest while its activations stay in the cache."""
    pixels = images.shape[2] * images.shape[3]
    return min(max(2_000_000 // pixels, 1), 512) if images.is_cuda else min(max(250_000 // pixels, 1), 64)
