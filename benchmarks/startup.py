"""Times a run of one training step on cached data, in this checkout and in another, such as an earlier release.

    python benchmarks/startup.py --against FOLDER [--rounds N] [--json] [CASE ...]

Nearly all of such a run is waiting: for imports, for Prefect and for Ray. Each side has a workspace of its own, which
an untimed run of the demo fills. Every timed run has a new seed, so that it finds the data stages cached and has to
train. The sides take turns, and the figures are median seconds by the clock.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import HERE, argument_parser, in_turn, report, result

CASES = {"one-step": ["--set", "evaluate.tasks=[]"], "one-step-scored": []}
SEEDS = itertools.count(1)


def run_demo(checkout: Path, home: Path, options: list[str]) -> set[str]:
    """Runs one step of the demo with a seed that no run has had, and returns the stages that were cached."""
    command = [sys.executable, "-P", "-m", "bert_cli", "run", "--home", str(home), "--json", "--steps", "1", *options]
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    environment |= {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "", "HF_HUB_OFFLINE": "1"}
    finished = subprocess.run(
        [*command, "--set", f"train.seed={next(SEEDS)}"], env=environment, capture_output=True, text=True, check=False
    )
    if finished.returncode:
        sys.exit(f"The run in {checkout} failed:\n{finished.stderr[-3000:]}")
    return {name for name, stage in json.loads(finished.stdout)["stages"].items() if stage["cached"]}


def seconds_of_run(checkout: Path, home: Path, options: list[str]) -> float:
    started = time.perf_counter()
    cached = run_demo(checkout, home, options)
    if cached != {"download", "preprocess", "balance"}:
        sys.exit(f"The run in {checkout} should have found just the data stages cached, and found {sorted(cached)}.")
    return time.perf_counter() - started


def main() -> None:
    parser = argument_parser(__doc__, reads_data=False)
    parser.add_argument("--against", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3, metavar="N")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")
    if not (options.against / "bert_cli/__main__.py").is_file():  # Python would import the installed one instead
        parser.error(f"{options.against} is not a checkout of bert-pipeline")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        sides = [(HERE.parent, Path(folder, "ours")), (options.against.absolute(), Path(folder, "theirs"))]
        for case in options.cases or CASES:
            for side in sides:
                run_demo(*side, CASES[case])
            ours, theirs = in_turn(options.rounds, *(partial(seconds_of_run, *side, CASES[case]) for side in sides))
            results.append(result(case, str(options.against), ours, theirs, "s") | {"ratio": round(theirs / ours, 2)})
    report(results, options.json)


if __name__ == "__main__":
    main()
