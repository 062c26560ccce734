"""Times training steps with default settings, in this checkout and in another, such as an earlier release.

    python benchmarks/checkouts.py --data DIR --against FOLDER [--threads N] [--json] [CASE ...]

DIR holds `text/enwiki-doc` (WikiExtractor files) and `formats/google-bert/vocab.txt`. Each side is its own process,
with the same weights and rows, and they take a step each in turn. One thread is timed by its CPU seconds, which other
work on the machine disturbs least. More threads are timed by the clock.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from common import HERE, VOCABULARY, argument_parser, in_turn, report, result, wikipedia_files
from data_stages import run_stages

from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from corpus.preprocess import TOKENIZER

SIDE = "checkout_steps.py"
SAMPLES = ["samples.objective=mlm", "samples.length=128"]


class CheckoutCase(NamedTuple):
    recipe: str
    size: str
    batch_size: int
    rounds: int


CASES = {
    "tiny-128": CheckoutCase("bert-tiny", "tiny", 32, 25),
    "modern-tiny-128": CheckoutCase("modern-tiny", "tiny", 16, 25),
    "mini-128": CheckoutCase("bert-tiny", "mini", 32, 5),
    "base-128": CheckoutCase("bert-tiny", "base", 16, 2),
}


@contextmanager
def stepping(checkout: Path, order: dict[str, Any]) -> Iterator[tuple[Callable[[], float], str]]:
    """Starts one side. Yields a function that takes a step and returns its tokens/s, and the side's precision."""
    own_script = checkout / "benchmarks" / SIDE  # The first release has none, so ours knows its modules.
    command = [sys.executable, str(own_script if own_script.is_file() else HERE / SIDE), json.dumps(order)]
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": str(order["threads"])}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as side:

        def answer() -> str:
            assert side.stdout
            return side.stdout.readline().strip() or sys.exit(f"The steps in {checkout} failed.")

        def step() -> float:
            print(file=side.stdin, flush=True)
            return float(answer())

        yield step, answer()


def measure(name: str, other: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    case = CASES[name]
    settings = [*SAMPLES, f"model.size={case.size}", f"train.batch_size={case.batch_size}"]
    order = inputs | {"recipe": case.recipe, "settings": settings, "steps": case.rounds}
    with stepping(HERE.parent, order) as (ours, our_precision), stepping(other, order) as (theirs, their_precision):
        our_speed, their_speed = in_turn(case.rounds, ours, theirs)
    precisions = {"our_precision": our_precision, "their_precision": their_precision}
    return result(name, str(other), our_speed, their_speed, "tokens/s") | precisions


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--against", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--threads", type=int, default=1, metavar="N")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")
    if not (options.against / "training/jobs.py").is_file():  # Python would import this checkout instead.
        parser.error(f"{options.against} is not a checkout of bert-pipeline")
    with tempfile.TemporaryDirectory() as folder:
        text, settings = wikipedia_files(options.data)[:1], resolve_settings("bert-tiny", SAMPLES)
        samples, shards = run_stages(text, options.data / VOCABULARY, Store(Path(folder)), settings)
        inputs = {
            "shard": str(shards.read()[0]),
            "tokenizer": str(samples.folder / TOKENIZER),
            "threads": options.threads,
        }
        results = [measure(name, options.against.absolute(), inputs) for name in options.cases or CASES]
    report(results, options.json)


if __name__ == "__main__":
    main()
