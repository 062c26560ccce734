"""Takes the training steps of one side of `checkouts.py`, with the code of the checkout that is on PYTHONPATH.

It prints its precision when it is ready. Then it takes a step for each line that it reads, and prints the tokens/s.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import training  # The package sets variables that torch reads when it is imported.

# isort: split
import torch

WARM_UP_ROWS = 2
"""One short step, which is not timed, makes the optimiser's state."""
CPU = torch.device("cpu")


def present_steps(order: dict[str, Any]) -> tuple[Iterator[Any], str]:
    from bert_core.settings.options import resolve_settings
    from corpus.samples.masking import Masker
    from corpus.tokenizer.files import load_vocabulary
    from training.data.loader import MaskedSteps, SampleStream
    from training.engine.phase import Phase
    from training.engine.ranks import Ranks
    from training.jobs import Start
    from training.model.build import pretraining_model
    from training.objectives.masked_lm import pretraining_runner

    settings, tokenizer = resolve_settings(order["recipe"], order["settings"]), Path(order["tokenizer"])
    runner, _, capacity = pretraining_runner(
        pretraining_model(settings, tokenizer, Start()), settings.train, Ranks(CPU)
    )
    masked = MaskedSteps(Masker.of(load_vocabulary(tokenizer), settings.train), Ranks(CPU), capacity)
    load_step = step_loader(SampleStream([Path(order["shard"])], 0), masked, settings.train.batch_size)
    return runner.steps(Phase(settings.train, load_step)), runner.precision


def first_release_steps(order: dict[str, Any]) -> tuple[Iterator[Any], str]:
    """Does the same with the first release, whose modules exist only in its own checkout."""
    options, tokenizers = map(import_module, ["bert_core.options", "corpus.tokenizer"])
    build, fast_path, loader = map(import_module, ["training.model.build", "training.fast_path", "training.loader"])
    settings, tokenizer = options.resolve_settings(order["recipe"], order["settings"]), Path(order["tokenizer"])
    train, ranks = settings.train, loader.Ranks(CPU)
    learner, capacity, _ = fast_path.set_up(build.pretraining_model(settings, tokenizer, build.Start()), train, ranks)
    masked = loader.MaskedSteps(loader.Masker.of(tokenizers.load_vocabulary(tokenizer), train), ranks, capacity)
    load_step = step_loader(loader.SampleStream([Path(order["shard"])], 0), masked, train.batch_size)
    return learner.steps(load_step, train), learner.precision


def step_loader(stream: Any, masked: Any, batch_size: int) -> Callable[[int], Any]:
    return lambda step: masked(stream.take(step * batch_size, batch_size if step else WARM_UP_ROWS))


def main() -> None:
    order = json.loads(sys.argv[1])
    order["settings"].append(f"train.steps={1 + order['steps']}")
    is_first_release = not Path(training.__file__).with_name("engine").is_dir()
    steps, precision = first_release_steps(order) if is_first_release else present_steps(order)
    clock = time.process_time if order["threads"] == 1 else time.monotonic
    next(steps)
    print(precision, flush=True)
    for _ in sys.stdin:
        started = clock()
        tokens = next(steps).lengths.sum()
        print(tokens / (clock() - started), flush=True)


if __name__ == "__main__":
    main()
