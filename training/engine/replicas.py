"""Spreads a model over the workers: whole copies under DDP, or shards under FSDP2 for ZeRO's stages 1 to 3."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.nn.parallel import DistributedDataParallel

from training.engine.ranks import Ranks
from training.model.encoder import Block


def replicate(model: nn.Module, ranks: Ranks, zero_stage: int) -> nn.Module:
    """Puts `model` on the device, and returns the module to call in training. Make the optimiser only afterwards."""
    if ranks.size == 1:
        return _to_device(model, ranks)
    if not zero_stage:
        return DistributedDataParallel(_to_device(model, ranks), gradient_as_bucket_view=True)
    mesh = init_device_mesh(ranks.device.type, (ranks.size,))
    for block in [module for module in model.modules() if isinstance(module, Block)]:
        fully_shard(block, mesh=mesh, reshard_after_forward=zero_stage == 3)
    fully_shard(model, mesh=mesh, reshard_after_forward=False)  # The backward pass needs the head's weights first.
    return model


def gradient_sync(replica: nn.Module, zero_stage: int, *, is_last: bool) -> AbstractContextManager[Any]:
    """Wraps a micro-batch's passes, so that gradients are reduced across ranks only after a step's last one.

    From ZeRO's stage 2 on they are reduced after each, since no rank has the memory to add them up whole.
    """
    if isinstance(replica, FSDPModule):
        replica.set_requires_gradient_sync(is_last or zero_stage >= 2)
        replica.set_reshard_after_backward(is_last or zero_stage == 3)
    elif isinstance(replica, DistributedDataParallel) and not is_last:
        return replica.no_sync()
    return nullcontext()


def _to_device(model: nn.Module, ranks: Ranks) -> nn.Module:
    """Moves the model and ties its shared weights again, since for some devices `to` makes new parameters."""
    first_names = {weight: name for name, weight in model.named_parameters()}
    ties = {name: first_names[weight] for name, weight in model.named_parameters(remove_duplicate=False)}
    model.to(ranks.device)
    for name, first in ties.items():
        if name != first:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, model.get_parameter(first))
    return model
