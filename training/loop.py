"""The one training loop, for pre-training and fine-tuning. A plain function over `torch.distributed`."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from bert_core.files import json_digest
from bert_core.settings import OptimizerSettings
from training.batch import Step
from training.optimizer import learning_rate_at
from training.ranks import Ranks


class StepResult(NamedTuple):
    step: int
    """How many steps are done."""
    losses: Tensor
    """This rank's share of the masked-LM and the sequence loss. It stays on the device until someone reads it."""
    gradient_norm: Tensor
    learning_rate: float
    tokens: int


def train_steps(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    load_step: Callable[[int], Step],
    settings: OptimizerSettings,
    ranks: Ranks,
    first_step: int = 0,
) -> Iterator[StepResult]:
    """Yields after each update. `model` maps a batch to its summed masked-LM and sequence losses."""
    parallel = DistributedDataParallel(model, gradient_as_bucket_view=True) if ranks.size > 1 else None
    for number in range(first_step, settings.steps):
        step = load_step(number)
        model.train()
        # Seeding each step makes dropout resume exactly, with no random state to store.
        torch.manual_seed(int(json_digest([settings.seed, number, ranks.rank])[:15], 16))
        weights = torch.tensor([1 / max(step.masked, 1), 1 / step.sequences], device=ranks.device) * (not step.idle)
        losses = torch.zeros(2, device=ranks.device)

        for batch in step.micro_batches:
            with parallel.no_sync() if parallel and batch is not step.micro_batches[-1] else nullcontext():
                with ranks.autocast():
                    shares = (parallel or model)(batch.to(ranks.device)) * weights
                (shares.sum() * ranks.size).backward()  # the ranks' gradients are averaged, and we want their sum
            losses += shares.detach()

        gradient_norm = nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
        learning_rate = learning_rate_at(number, settings)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        optimizer.step()
        optimizer.zero_grad()
        yield StepResult(number + 1, losses, gradient_norm, learning_rate, step.tokens)
