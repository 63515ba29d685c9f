"""A copy of the user's model that may be trained."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from brinell.config import OutputKind
from brinell.core.model import Forward, Model
from brinell.errors import InputError, first_line
from brinell.evaluation.setup import Setup
from brinell.models.bridge import Bridge
from brinell.models.network import RawForward
from brinell.models.scorer import Scorer
from brinell.training.group_norm import with_group_norm

Weights = dict[str, Tensor]

# Fewer images than this give statistics that are worse than the stored ones.
_LEAST_BATCH_FOR_STATISTICS = 8


@dataclass(frozen=True)
class Learner:
    """It is in eval mode, as it will be deployed, except inside `learning`."""

    module: nn.Module
    forward: Forward
    """From [0, 1] images to logits."""
    model: Model
    """The same, for attacks."""
    tensors: Weights
    """Whatever training changes, by the names that it is saved under."""
    has_modes: bool

    @classmethod
    def of(cls, setup: Setup, module: nn.Module, raw: RawForward, tensors: Weights, *, has_modes: bool) -> "Learner":
        original = setup.prepared.model
        scorer = Scorer(setup.network, [module], setup.config.output, kind=output_kind(setup))
        forward = scorer.logits_of(raw)
        # Where a step inside the network hides the gradient, an attack without a bridge would be no attack.
        inner = Bridge(scorer.network_logits_of(raw), scripted=scorer.scripted)
        preprocess = setup.network.preprocess
        bridged = preprocess.before(inner) if preprocess else inner
        model = Model(
            forward,
            bridged if original.blocker else forward,
            original.class_count,
            original.device,
            original.batch_size,
        )
        return cls(module, forward, dataclasses.replace(model, noise=original.noise), tensors, has_modes)

    @property
    def parameters(self) -> list[Tensor]:
        return [parameter for parameter in self.module.parameters() if parameter.requires_grad]

    @contextmanager
    def learning(self, batch: int) -> Iterator[None]:
        """BatchNorm learns its statistics here only, and so never from the steps of an attack."""
        if not self.has_modes:
            yield
            return
        self.module.train()
        for part in self.module.modules():
            if isinstance(part, _BatchNorm):
                frozen = part.affine and not part.weight.requires_grad
                part.training &= not frozen and batch >= _LEAST_BATCH_FOR_STATISTICS
        try:
            yield
        finally:
            self.module.eval()

    def weights(self) -> Weights:
        return {name: tensor.detach().clone() for name, tensor in self.tensors.items()}

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(weights[name])

    @contextmanager
    def holding(self, weights: Weights) -> Iterator[None]:
        usual = self.weights()
        self.load(weights)
        try:
            yield
        finally:
            self.load(usual)


def output_kind(setup: Setup) -> OutputKind:
    kind = setup.prepared.output_kind
    assert kind != "labels", "only a served model answers with labels"
    return kind


def torch_learner(setup: Setup, probe: Tensor, *, group_norm: bool) -> Learner:
    """Frozen weights stay frozen, unless all are."""
    original = setup.network.forward
    if not isinstance(original, nn.Module):
        raise InputError("A function has no weights to train: pass the torch module, with its front as --preprocess.")
    if any(".quantized" in type(part).__module__ for part in original.modules()):
        raise InputError("An int8 model cannot be trained: harden the float model, and quantise the result.")
    if next(original.parameters(), None) is None:
        raise InputError(f"{setup.network.name} has no weights to train: pass the module as it was before freezing.")
    try:
        module = copy.deepcopy(original)
        all_frozen = not any(parameter.requires_grad for parameter in module.parameters())
        for parameter in module.parameters():
            # The copy of a TorchScript module's parameter is still tied to the original's gradient.
            free = parameter.requires_grad or (all_frozen and parameter.is_floating_point())
            parameter.detach_().requires_grad_(free)
        module.float()
        module = with_group_norm(module) if group_norm else module
        _arrange(module, setup, probe)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{setup.network.name} cannot be trained ({first_line(error)}): pass the plain torch module."
        ) from error
    tensors = {name: value for name, value in module.state_dict(keep_vars=True).items() if isinstance(value, Tensor)}
    return Learner.of(setup, module, module, tensors, has_modes=True)


def _arrange(module: nn.Module, setup: Setup, probe: Tensor) -> None:
    """Channels last is faster on a CPU, and code that calls view() rejects it."""
    trial = Learner.of(setup, module, module, {}, has_modes=True)

    def differentiate() -> None:
        with trial.learning(batch=0):
            torch.autograd.grad(trial.forward(probe).sum(), trial.parameters, allow_unused=True)

    differentiate()
    if not probe.is_cuda:
        try:
            module.to(memory_format=torch.channels_last)
            differentiate()
        except RuntimeError:
            to_plain_layout(module)


def to_plain_layout(module: nn.Module) -> None:
    # contiguous() would leave a weight with one input channel as it is, and torch would still read it as channels last.
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
