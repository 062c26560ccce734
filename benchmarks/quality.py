"""Scores what the pipeline's default settings give, on real tasks and over three seeds of fine-tuning.

Each case is one command, as a user would type it. All of them together take about two hours on two recent cores,
and results are printed as they come. `distilbert` runs only if it is named. It is the one case that changes the
defaults: it shortens adapting and fine-tuning and uses two seeds, so that two cores finish it in another hour.
"""

import json
import subprocess
import sys
import tempfile
import time
from typing import Any

from common import case_arguments, processor

TINY = "google/bert_uncased_L-2_H-128_A-2"
SCIERC, NCBI, ACL_ARC = (f"--task DATA/domain/{name}" for name in ("scierc", "ncbi-disease", "acl-arc"))
ABSTRACTS = "--corpus DATA/domain/acl-abstracts"
ADAPT = "run --recipe adapt --baseline start --init-from"
EMBED = "run --recipe embed --baseline start --init-from"
CASES = {
    "scierc": f"evaluate {TINY} {SCIERC}",
    "ncbi-disease": f"evaluate {TINY} {NCBI}",
    "acl-arc": f"evaluate {TINY} {ACL_ARC}",
    "mrpc": f"evaluate {TINY} --mrpc DATA/mrpc",
    "goemotions": f"evaluate {TINY} --task DATA/domain/goemotions/test.tsv",
    "adapt-scierc": f"{ADAPT} {TINY} {ABSTRACTS} {SCIERC}",
    "adapt-ncbi-disease": f"{ADAPT} {TINY} --corpus DATA/retrieval/scifact/corpus.jsonl.gz {NCBI}",
    "new-language": f"run --recipe new-language --baseline start --init-from {TINY} "
    "--corpus DATA/domain/swahili/text/voa.txt --task DATA/domain/swahili/ner",
    "modern-tiny": "run --recipe modern-tiny --corpus DATA/text/enwiki-doc "
    "--task mrpc --task stsb --mrpc DATA/mrpc --set evaluate.glue=DATA/glue",
    "demo": "run --set evaluate.seeds=3",
    **{
        f"embed-{size}-{name}": f"{EMBED} {model} --corpus DATA/retrieval/{name} --task DATA/retrieval/{name}"
        for size, model in (("tiny", TINY), ("minilm", "sentence-transformers/all-MiniLM-L6-v2"))
        for name in ("scifact", "cranfield")
    },
    "distilbert": f"{ADAPT} distilbert/distilbert-base-uncased {ABSTRACTS} {SCIERC} "
    "--set train.tokens=5e5 --set evaluate.epochs=2 --set evaluate.seeds=2",
}


def main() -> None:
    options = case_arguments(__doc__, list(CASES), default=[name for name in CASES if name != "distilbert"])
    print(f"On {processor()}", file=sys.stderr)
    results = []
    with tempfile.TemporaryDirectory() as home:  # The cases share a workspace, so a baseline is scored only once.
        for case in options.cases:
            arguments = [word.replace("DATA", str(options.data)) for word in CASES[case].split()]
            results.append(measured(case, [*arguments, "--home", home]))
            if arguments[0] == "evaluate":
                results[-1]["three_epochs"] = measured(case, [*arguments, "--home", home, "--epochs", "3"])
            print(*lines_of(results[-1]), sep="\n", file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps(results, indent=2))


def measured(case: str, arguments: list[str]) -> dict[str, Any]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "bert_cli", *arguments, "--json"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        sys.exit(f"{case} failed:\n{finished.stderr[-3000:]}")
    printed = json.loads(finished.stdout)
    metrics = printed.get("metrics", printed)
    return {
        "case": case,
        "seconds": round(time.perf_counter() - started),
        "training_seconds": round(printed["stages"]["train"]["seconds"]) if "stages" in printed else 0,
        "tasks": metrics["tasks"],
        "start": metrics["baselines"].get("start", {}),
    }


def lines_of(result: dict[str, Any]) -> list[str]:
    lines = [f"{result['case']}: {result['seconds']} s, of which {result['training_seconds']} s are pre-training"]
    for task, scores in result["tasks"].items():
        start = result["start"].get(task)
        lines.append(f"  {task}, dev: {described(scores, start)}")
        if test := scores.get("test"):
            lines.append(f"  {task}, test: {described(test, start and start['test'])}")
    if plain := result.get("three_epochs"):
        ratio = result["seconds"] / plain["seconds"]
        lines += [f"  That is {ratio:.1f} times as long as three epochs, which give:", *lines_of(plain)[1:]]
    return lines


def described(scores: dict[str, Any], start: dict[str, Any] | None) -> str:
    def listed(figures: dict[str, Any]) -> str:
        return ", ".join(f"{metric} {figures[metric]:.3f}" for metric in scores["floor"])

    parts = [listed(scores), f"floor {listed(scores['floor'])}, {scores['gain_over_floor']['verdict']}"]
    if words := scores.get("bag_of_words"):
        parts.append(f"bag of words {listed(words)}")
    if "unanswered_classes" in scores:
        parts.append(f"{scores['unanswered_classes']} classes unanswered")
    if bm25 := scores.get("bm25"):
        parts.append(f"BM25 {listed(bm25)}, {scores['gain_over_bm25']['verdict']}")
    if start:
        low, high = start["gain"]["interval"]
        parts.append(f"start {listed(start)}, {start['gain']['verdict']} ({low:+.3f} to {high:+.3f})")
    return "; ".join(parts)


if __name__ == "__main__":
    main()
