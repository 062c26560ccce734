"""How a model is run. None of it changes the mathematics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from bert_core.events import warn
from training.data.batch import Batch
from training.model.kernels.attention import Attention

Result = TypeVar("Result")

MOST_VARIANTS = 32
"""Of one compiled function: in each phase the first and the last layer differ from the others."""


@dataclass
class Execution:
    attention: type[Attention] = Attention
    vocabulary_multiple: int = 1
    recomputes: bool = False
    """Keeps only each layer's input for the backward pass."""
    compiler: Any = None
    """A backend of `torch.compile`."""
    rounds_shapes: bool = False
    """oneDNN builds and keeps a kernel for each shape that it meets, so its batches are rounded up to few."""
    _compiled: dict[Callable[..., Any], Callable[..., Any]] = field(default_factory=dict)

    @property
    def is_compiled(self) -> bool:
        """This turns false once every function has failed to compile."""
        has_failed = [function is compiled for function, compiled in self._compiled.items()]
        return bool(self.compiler) and not (has_failed and all(has_failed))

    def shaped(self, batch: Batch) -> Batch:
        return batch.rounded() if self.rounds_shapes else batch

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """All layers share a function's compiled code. Only training has the fixed shapes that make compiling pay."""
        if not self.compiler or not torch.is_grad_enabled():
            return function(*arguments)
        from torch._dynamo import config, exc
        from torch._functorch import config as autograd_config

        if function not in self._compiled:
            self._compiled[function] = torch.compile(function, backend=self.compiler, fullgraph=True, dynamic=False)
            config.recompile_limit = max(config.recompile_limit, MOST_VARIANTS)
            config.optimize_ddp = False  # it would cut up graphs that are small already
            autograd_config.force_non_lazy_backward_lowering = True  # so that it fails here, if it fails
        try:
            result: Result = self._compiled[function](*arguments)
        except (exc.TorchDynamoException, exc.FailOnRecompileLimitHit) as error:
            cause = str(error).strip().partition("\n")[0]
            warn(f"Compiling {function.__name__} failed, so it runs uncompiled, with the same result: {cause}")
            self._compiled[function] = function
            return function(*arguments)
        return result
