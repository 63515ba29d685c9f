"""Run a Network on a few images to learn what it is, and build the Model that the tests use."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from brinell.config import Config, OutputKind
from brinell.core.model import Forward, Model
from brinell.errors import InputError, first_line
from brinell.models.fast_copy import Recorder
from brinell.models.network import Network
from brinell.models.scorer import Scorer

PROBE_IMAGES = 4

# All three are shares of a typical logit.
_ROUNDING = 1e-5
_FAITHFUL = 1e-3
_UNSTABLE = 0.05
# A quantised or half-precision graph and its float copy still agree this well.
_LEAST_CORRELATION = 0.9


@dataclass(frozen=True)
class Prepared:
    model: Model
    output_kind: OutputKind
    sigmoid_per_class: bool
    stand_in: str
    """Where gradients come from or, where the model has no stand-in, why there are none."""
    unstable: bool
    """Whether the same image gets different scores from call to call, or from batch to batch."""
    probe_logits: Tensor


def prepare(network: Network, modules: list[nn.Module], images: Tensor, config: Config) -> Prepared:
    """Call inside `isolated`, with the modules that it yields."""
    probe = _probe_images(images.to(network.device), network.eight_bit)
    scorer = Scorer(network, modules, config.output)
    deployed = scorer.logits_of(network.forward)
    try:
        scorer.dtype = scorer.detect_dtype(probe)
        scorer.kind = config.output_kind or scorer.detect_kind(probe)
        with torch.no_grad():
            logits, again = deployed(probe), deployed(probe)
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
    jitter = _gap(alone, logits[:2])
    unstable = _gap(again, logits) > _FAITHFUL * scale or jitter > _UNSTABLE * scale
    model = Model(
        deployed,
        None,
        logits.shape[1],
        network.device,
        config.batch_size or _batch_size(probe),
        # Integer arithmetic is exact, and its ties are real wrong answers.
        noise=max(0 if network.quantised else _ROUNDING * scale, 0 if unstable else 4 * jitter),
        eight_bit=network.eight_bit,
    )
    stand_in = _choose_stand_in(model, scorer, probe, logits, _FAITHFUL * scale)
    model.passes += scorer.passes
    return Prepared(model, scorer.kind, scorer.sigmoid_per_class, stand_in, unstable, logits)


def model_hash(network: Network, modules: list[nn.Module], prepared: Prepared) -> str:
    digest = hashlib.sha256(b"".join(network.source))
    tensors = [leaf for leaf in tree_leaves([module.state_dict() for module in modules]) if isinstance(leaf, Tensor)]
    if not network.source and not (tensors and isinstance(network.forward, nn.Module)):
        # A function or a frozen module may hold weights anywhere, so it is also known by its answers.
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


def _batch_size(images: Tensor) -> int:
    """On a CPU, a batch is fastest while its activations stay in the cache."""
    pixels = images.shape[2] * images.shape[3]
    return min(max(2_000_000 // pixels, 1), 512) if images.is_cuda else min(max(250_000 // pixels, 1), 64)


def _gap(logits: Tensor, reference: Tensor) -> float:
    return float((logits - reference).nan_to_num(0, 0, 0).abs().max())


def _choose_stand_in(model: Model, scorer: Scorer, probe: Tensor, logits: Tensor, tolerance: float) -> str:
    """Give the model the first candidate that has gradients and agrees with it, and describe that."""
    network = scorer.network
    converted, rounds = network.copies is not None, network.quantised or network.eight_bit
    reason = network.no_copy_reason
    for base in [network.forward] if network.copies is None else network.copies:
        try:
            with Recorder() as recorder:
                found = _try_gradient(model, scorer.logits_of(base), probe)
        except Exception as error:
            reason = f"the model cannot be differentiated ({first_line(error)})"
            continue
        differs = converted and _gap(found, logits) > tolerance
        if differs and _correlation(found, logits) < _LEAST_CORRELATION:
            reason = "the graph's torch copy gives other answers than onnxruntime"
            continue
        model.stand_in, model.faithful = scorer.logits_of(base), not (differs or rounds)
        text = "a torch copy of the graph" if converted else "the model itself"
        # Code that calls view() rejects the fast layout, and keeps the plain pass.
        with suppress(Exception):
            fast = recorder.faster(base)
            if fast and _gap(_try_gradient(model, scorer.logits_of(fast), probe), found) <= tolerance:
                model.stand_in = scorer.logits_of(fast)
                model.quick = None if converted else model.stand_in
                text += ", rearranged for speed"
        return f"{text}, without its rounding" if rounds else text
    return reason


def _try_gradient(model: Model, stand_in: Forward, probe: Tensor) -> Tensor:
    with torch.enable_grad():
        points = probe.clone().requires_grad_()
        logits = stand_in(points)
        torch.autograd.grad(logits[:, -1].sum(), points)
    model.passes += len(probe)
    return logits.detach()


def _correlation(logits: Tensor, reference: Tensor) -> float:
    centred = torch.stack([(values - values.mean(1, keepdim=True)).flatten() for values in (logits, reference)])
    return float(torch.corrcoef(centred.nan_to_num(0, 0, 0))[0, 1].nan_to_num(0))
