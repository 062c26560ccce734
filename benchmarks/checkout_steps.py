"""One side of `checkouts.py`. It runs the checkout on PYTHONPATH, so it uses only what every release has.

It prints its precision when it is ready. Then it takes a step for each line that it reads, and prints the tokens/s.
"""

import json
import sys
import time
from pathlib import Path

from bert_core.settings.options import resolve_settings
from corpus.samples.masking import Masker
from corpus.tokenizer.files import load_vocabulary
from training.data.batch import Step
from training.data.loader import MaskedSteps, SampleStream
from training.devices.fast_path import set_up
from training.engine.ranks import Ranks
from training.jobs import Start
from training.model.build import pretraining_model

# isort: split
import torch  # The package `training` sets variables that torch reads when it is imported.

WARM_UP_ROWS = 2
"""One short step, which is not timed, makes the optimiser's state."""


def main() -> None:
    order = json.loads(sys.argv[1])
    settings = resolve_settings(order["recipe"], order["settings"], steps=1 + order["steps"])
    train, tokenizer, ranks = settings.train, Path(order["tokenizer"]), Ranks(torch.device("cpu"))
    setup = set_up(pretraining_model(settings, tokenizer, Start()), train, ranks)
    stream = SampleStream([Path(order["shard"])], 0)
    masked = MaskedSteps(Masker.of(load_vocabulary(tokenizer), train), ranks, setup.room)

    def load_step(number: int) -> Step:
        return masked(stream.take(number * train.batch_size, train.batch_size if number else WARM_UP_ROWS))

    steps, clock = setup.trainer.steps(load_step, train), time.process_time if order["threads"] == 1 else time.monotonic
    next(steps)
    print(setup.trainer.precision, flush=True)
    for _ in sys.stdin:
        started = clock()
        tokens = next(steps).lengths.sum()
        print(tokens / (clock() - started), flush=True)


if __name__ == "__main__":
    main()
