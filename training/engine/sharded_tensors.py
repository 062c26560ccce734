"""Lets the same code handle plain tensors and those that are sharded over the workers."""

from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor


def local(tensor: Tensor) -> Tensor:
    """Returns this rank's part, which shares the tensor's memory."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """Gathers the parts of all ranks. Every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def placed_like(values: Tensor, example: Tensor) -> Tensor:
    """Moves `values`, which every rank has whole, to the device of `example`, and shards them as it is sharded."""
    values = values.to(example.device)
    if isinstance(example, DTensor):
        return distribute_tensor(values, example.device_mesh, example.placements, src_data_rank=None)
    return values
