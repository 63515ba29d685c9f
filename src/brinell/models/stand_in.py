"""Choose where a model's gradients come from."""

from contextlib import suppress

import torch
from torch import Tensor

from brinell.core.model import Forward, Model
from brinell.errors import first_line
from brinell.models.fast_copy import Recorder
from brinell.models.scorer import Scorer

# A quantised or half-precision graph and its float copy still agree this well.
_LEAST_CORRELATION = 0.9


def gap(logits: Tensor, reference: Tensor) -> float:
    return float((logits - reference).nan_to_num(0, 0, 0).abs().max())


def choose_stand_in(model: Model, scorer: Scorer, probe: Tensor, logits: Tensor, tolerance: float) -> str:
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
        differs = converted and gap(found, logits) > tolerance
        if differs and _correlation(found, logits) < _LEAST_CORRELATION:
            reason = "the graph's torch copy gives other answers than onnxruntime"
            continue
        model.stand_in, model.faithful = scorer.logits_of(base), not (differs or rounds)
        model.plain = model.stand_in
        text = "a torch copy of the graph" if converted else "the model itself"
        # Code that calls view() rejects the fast layout, and keeps the plain pass.
        with suppress(Exception):
            fast = recorder.faster(base)
            if fast and gap(_try_gradient(model, scorer.logits_of(fast), probe), found) <= tolerance:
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
