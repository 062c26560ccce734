"""Tensors that may be sharded over the workers. For one that is not, each function here changes nothing."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor


def is_sharded(tensor: Tensor) -> bool:
    return isinstance(tensor, DTensor)


def local(tensor: Tensor) -> Tensor:
    """This rank's part, sharing its memory."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """Every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def placed_like(values: Tensor, model: Tensor) -> Tensor:
    """`values`, which every rank has whole, on `model`'s device and sharded as it is."""
    values = values.to(model.device)
    if isinstance(model, DTensor):
        return distribute_tensor(values, model.device_mesh, model.placements, src_data_rank=None)
    return values


def norms(parts: list[Tensor], *, sharded: bool) -> Tensor:
    """Of each whole tensor, from this rank's parts, in one reduction."""
    own = torch.stack(torch._foreach_norm(parts))
    if not sharded:
        return own
    dist.all_reduce(own.square_())
    return own.sqrt_()
