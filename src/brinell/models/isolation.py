"""Leave the caller's model and random state as they were, also after an exception."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from brinell.models.network import Network


@contextmanager
def isolated(network: Network) -> Iterator[list[nn.Module]]:
    """Run the network in eval mode. Yields its outermost modules, as they become known."""
    roots: list[nn.Module] = []
    modes: dict[nn.Module, bool] = {}
    thread = threading.get_ident()

    def hold(module: nn.Module, _inputs: Any = None) -> None:
        if module not in modes and threading.get_ident() == thread:
            roots.append(module)
            # A frozen TorchScript module has no mode, and an exported one refuses to change it.
            for part in module.modules():
                modes.setdefault(part, getattr(part, "training", False))
            if any(modes[part] for part in module.modules()):
                with suppress(NotImplementedError):
                    module.eval()

    def release() -> None:
        for root in roots:
            if modes[root] and not root.training:
                root.train()
        for part, training in modes.items():
            if getattr(part, "training", False) != training:
                part.training = training

    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.random.fork_rng([network.device] if network.device.type == "cuda" else []))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002 - the model may use it
        stack.callback(release)
        if network.device.type == "cuda":
            # TF32 and autotuned kernels would make a verdict depend on the batch size and on the run.
            cudnn = torch.backends.cudnn
            stack.enter_context(cudnn.flags(cudnn.enabled, benchmark=False, deterministic=True, allow_tf32=False))
        function = network.forward.func if isinstance(network.forward, partial) else network.forward
        owner = getattr(function, "__self__", function)
        if isinstance(owner, nn.Module):
            hold(owner)
        elif network.copies is None:
            # A function hides its modules until it calls them.
            stack.enter_context(nn.modules.module.register_module_forward_pre_hook(hold))
        yield roots


@contextmanager
def on_threads(count: int) -> Iterator[int]:
    """Yields the count from before. Sums of floats are split by thread, so the count moves their last bits."""
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield usual
    finally:
        torch.set_num_threads(usual)


def seed_model(device: torch.device, seed: int) -> None:
    """Seed what a model may draw from. Only for use inside `isolated`."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
