"""Shows where our training step's time goes on one core of a CPU, by kind of work.

    python benchmarks/step_profile.py --data DIR [--json] [CASE ...]

The cases and DIR are those of `train_step.py`. torch's profiler records the steps that follow the warm-up. An operator
counts for the outermost kind of work that it is part of, so the products within attention count as attention.
"""

import json
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from common import case_arguments, processor
from step_cases import CASES, WARM_UP_STEPS, Workload

STEPS, SPARE_BYTES = 8, 4 << 30
KINDS = {
    "vocabulary head and loss": r"WordLoss",
    "attention": r"AttendInTiles|scaled_dot_product",
    "optimiser and clipping": r"Optimizer|vector_norm|_foreach_",
    "layers' products": r"aten::(add)?mm$|_Product",
    "activation": r"gelu",
    "normalisation": r"layer_norm",
    "random numbers": r"aten::(random_|le)$",
    "casts": r"aten::_to_copy",
    "embeddings": r"aten::embedding",
}
"""These patterns match the names of the profiler's events."""
OTHER_OPERATORS, OUTSIDE = "other element-wise work", "Python and loading"


def add_seconds(event: Any, seconds: dict[str, float]) -> None:
    if kind := next((kind for kind, pattern in KINDS.items() if re.search(pattern, event.name)), None):
        seconds[kind] += event.cpu_time_total / 1e6
        return
    if event.name.startswith("aten::"):
        seconds[OTHER_OPERATORS] += event.self_cpu_time_total / 1e6
    for child in event.cpu_children:
        add_seconds(child, seconds)


def profile(name: str, data: Path, folder: Path) -> dict[str, Any]:
    steps, path = Workload.of(CASES[name]._replace(steps=min(STEPS, CASES[name].steps)), data, folder).our_steps()
    for _ in range(WARM_UP_STEPS):
        next(steps)
    # The profiler's records break up the free memory, and the first touch of new memory is slow.
    torch.ones(SPARE_BYTES, dtype=torch.uint8)
    with torch.profiler.profile() as profiler:
        started = time.perf_counter()
        list(steps)
        total = time.perf_counter() - started
    seconds = dict.fromkeys([*KINDS, OTHER_OPERATORS], 0.0)
    for event in profiler.events() or []:
        if event.cpu_parent is None:
            add_seconds(event, seconds)
    seconds[OUTSIDE] = total - sum(seconds.values())
    shares = {kind: round(each / total, 3) for kind, each in seconds.items()}
    return {"case": name, "processor": processor(), "precision": path.precision, "shares": shares}


def main() -> None:
    options, results = case_arguments(__doc__, list(CASES)), []
    torch.set_num_threads(1)
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            results.append(profile(name, options.data, Path(folder)))
    if options.json:
        print(json.dumps(results, indent=2))
        return
    for each in results:
        print("{case}, in {precision} on {processor}:".format(**each))
        for kind, share in Counter(each["shares"]).most_common():
            print(f"{share:8.1%}  {kind}")


if __name__ == "__main__":
    main()
