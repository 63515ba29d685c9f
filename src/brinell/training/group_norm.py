"""GroupNorm in the place of BatchNorm. It has no statistics that clean and attacked images could pull apart."""

from typing import TypeVar

from torch import nn

from brinell.errors import InputError

Module = TypeVar("Module", bound=nn.Module)

_MOST_GROUPS, _LEAST_CHANNELS = 32, 4


def with_group_norm(module: Module) -> Module:
    """Change the module in place, and return it. The weights of `harden --group-norm` load into the result."""
    places = [
        (parent, name, child)
        for parent in module.modules()
        for name, child in parent._modules.items()
        if isinstance(child, nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm)
    ]
    if not places:
        raise InputError("The model has no BatchNorm layer to replace: leave out --group-norm.")
    for parent, name, batch_norm in places:
        setattr(parent, name, _replacement(batch_norm))
    return module


def _replacement(old: nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm) -> nn.Module:
    channels = old.num_features
    most = max(min(_MOST_GROUPS, channels // _LEAST_CHANNELS), 1)
    new = nn.GroupNorm(next(n for n in range(most, 0, -1) if channels % n == 0), channels, old.eps, old.affine)
    new.weight, new.bias = old.weight, old.bias
    # timm's BatchNormAct2d also holds the dropout and the activation that follow.
    after = [*old.children()]
    return (nn.Sequential(new, *after) if after else new).train(old.training)
