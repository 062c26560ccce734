"""The options that decide how fast a model runs and how much memory it takes. None changes the mathematics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch._dynamo import config, exc
from torch._functorch import config as autograd_config

from bert_core.events import warn
from training.data.batch import Batch
from training.model.kernels.attention import Attention

Result = TypeVar("Result")

MOST_VARIANTS = 32
"""A function may be compiled this often, since in each phase the first and the last layer differ from the others."""


@dataclass
class Execution:
    attention: type[Attention] = Attention
    vocabulary_multiple: int = 1
    """The logits are padded to a multiple of this, which a GPU multiplies faster."""
    recomputes: bool = False
    """Activation checkpointing keeps only each layer's input, and recomputes the rest in the backward pass."""
    compiler: Any = None
    """This is the backend of `torch.compile`, or None to compile nothing."""
    rounds_shapes: bool = False
    """Batches keep their own sizes, rounded up a little: oneDNN, for one, builds and keeps a kernel for each shape."""
    fuses_projections: bool = False
    """One product makes the queries, the keys and the values."""
    joins_layers: bool = False
    """The end of each layer is compiled together with the start of the next."""
    _compiled: dict[Callable[..., Any], Callable[..., Any]] = field(default_factory=dict)

    @property
    def is_compiled(self) -> bool:
        """This turns false once every function has failed to compile."""
        has_failed = [function is compiled for function, compiled in self._compiled.items()]
        return bool(self.compiler) and not (has_failed and all(has_failed))

    def shaped(self, batch: Batch) -> Batch:
        return batch.rounded() if self.rounds_shapes else batch

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls `function`, compiled once for all layers. Only training runs long enough to repay compiling."""
        if not self.compiler or not torch.is_grad_enabled():
            return function(*arguments)
        if function not in self._compiled:
            dynamic = None if self.rounds_shapes else False  # With None, a size that changes is compiled as a variable.
            self._compiled[function] = torch.compile(function, backend=self.compiler, fullgraph=True, dynamic=dynamic)
            config.recompile_limit = max(config.recompile_limit, MOST_VARIANTS)
            config.optimize_ddp = False  # It would cut up graphs that are small already.
            autograd_config.force_non_lazy_backward_lowering = True  # A failure then comes here, not in backward.
        try:
            result: Result = self._compiled[function](*arguments)
        except (exc.TorchDynamoException, exc.FailOnRecompileLimitHit) as error:
            cause = str(error).strip().partition("\n")[0]
            warn(f"Compiling {function.__name__} failed, so it runs uncompiled, with the same result: {cause}")
            self._compiled[function] = function
            return function(*arguments)
        return result
