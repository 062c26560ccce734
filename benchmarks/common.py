"""What the benchmarks share: their options, their input, the stopwatch and the report."""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).absolute().parent
VOCABULARY = "formats/google-bert/vocab.txt"


class Timed(NamedTuple):
    seconds: float
    output: str


def _absolute(path: str) -> Path:
    return Path(path).absolute()


def argument_parser(description: str | None, *, reads_data: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if reads_data:
        parser.add_argument("--data", type=_absolute, required=True, metavar="DIR")
    parser.add_argument("--json", action="store_true")
    return parser


def arguments(description: str | None, *peer_interpreters: str) -> argparse.Namespace:
    parser = argument_parser(description)
    names = [parser.add_argument(option, type=_absolute, metavar="PYTHON").dest for option in peer_interpreters]
    options = parser.parse_args()
    if names and not any(getattr(options, name) for name in names):
        parser.error(f"there is no peer to compare with: give {' or '.join(peer_interpreters)}")
    return options


def case_arguments(description: str | None, cases: list[str], default: list[str] | None = None) -> argparse.Namespace:
    """Reads the options of a benchmark that runs the named cases. With none named it runs `default`, or else all."""
    parser = argument_parser(description)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=default or cases, help=", ".join(cases))
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    return options


def processor() -> str:
    """Names this processor. Virtual machines often give no more than the brand, so its family and model are added."""
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    brand = facts.get("model name", platform.machine())
    return f"{brand} (family {facts.get('cpu family')}, model {facts.get('model')})"


def wikipedia_files(data: Path) -> list[Path]:
    return sorted((data / "text/enwiki-doc/AA").iterdir())


def wikipedia_documents(data: Path) -> Iterator[str]:
    from corpus.readers import read_documents  # A bare GPU machine runs gpu.py without the readers' libraries.
    from corpus.readers.files.text_file import TextFile

    for path in wikipedia_files(data):
        with path.open("rb") as stream:
            yield from (document.text for document in read_documents(TextFile(stream, path.name)))


def run_on_one_core(command: Sequence[object], timeout: float | None = None) -> Timed:
    """Times a command by the clock, with it and all that it starts held to one core."""
    core = {max(os.sched_getaffinity(0))}
    started = time.perf_counter()
    finished = subprocess.run(
        list(map(str, command)),
        preexec_fn=lambda: os.sched_setaffinity(0, core),
        env=os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""},  # The peers get bytecode too.
        cwd=tempfile.gettempdir(),  # Dask leaves a folder where it is started.
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    if finished.returncode:
        sys.exit(f"{command[0]} failed:\n{finished.stderr[-3000:]}")
    return Timed(time.perf_counter() - started, finished.stdout)


def in_turn(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """Returns the median of each side's figures. The sides alternate, so that a busy spell falls on both."""
    figures = [[side() for side in sides] for _ in range(rounds)]
    return [statistics.median(side) for side in zip(*figures, strict=True)]


def result(case: str, peer: str, ours: float, theirs: float, unit: str) -> dict[str, Any]:
    figures = {"ours": round(ours, 3), "theirs": round(theirs, 3), "unit": unit, "ratio": round(ours / theirs, 2)}
    return {"case": case, "peer": peer, **figures}


def compared(case: str, peer: str, megabytes: float, our_seconds: float, their_seconds: float) -> dict[str, Any]:
    return result(case, peer, megabytes / our_seconds, megabytes / their_seconds, "MB/s")


def report(results: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for each in results:
        print("{case}: {ours:,} against {theirs:,} {unit} for {peer}, {ratio} times as fast".format(**each))
