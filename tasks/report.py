"""Each stage's story in Markdown, for its artifact and for the run's report."""

import re
from collections.abc import Iterable, Sequence

from rich.filesize import decimal

from bert_core.manifest import Counters

MAX_ROWS = 40


def download(counters: Counters) -> str:
    files = counters["files"]
    rows = [
        (file["name"], decimal(file["size"]), file["sha256"][:12], file["max_documents"] or "all") for file in files
    ]
    text = f"## Download\n\n{_table(['File', 'Size', 'SHA-256', 'Documents'], rows)}"
    if "mrpc_pairs" in counters:
        text += "\n\nMRPC: {:,} training and {:,} dev pairs.".format(*counters["mrpc_pairs"])
    return text


def preprocess(counters: Counters) -> str:
    rows: list[tuple[str, object]] = [
        ("Documents", counters["documents"]),
        ("Held-out documents", counters["heldout_documents"]),
        ("Tokens", counters["tokens"]),
        ("Vocabulary", counters["vocabulary_size"]),
        ("Unknown tokens", f"{counters['unknown_tokens'] / counters['train_tokens']:.2%}"),
        ("Training samples", counters["train_samples"]),
        ("Held-out samples", counters["heldout_samples"]),
    ]
    if "random_pairs" in counters:
        rows.append(("Pairs with a random second half", f"{counters['random_pairs'] / counters['train_samples']:.1%}"))
        rows.append(("Dropped tokens: no room in a pair", counters["dropped_tokens"]))
    rows += [(f"Dropped documents: {reason}", count) for reason, count in counters["dropped_documents"].items()]
    return f"## Preprocess\n\n{_table(['What', 'Count'], rows)}"


def balance(counters: Counters) -> str:
    sizes = counters["shard_rows"]
    rows = [(sizes.count(size), size) for size in sorted(set(sizes), reverse=True)]
    totals = f"{counters['rows']:,} samples with {counters['tokens']:,} tokens, shuffled."
    return f"## Balance\n\n{totals}\n\n{_table(['Shards', 'Rows in each'], rows)}"


def train(counters: Counters) -> str:
    rows = [
        ("Held-out loss", f"{counters['heldout_loss']:.3f}"),
        ("Loss of guessing by word frequency", f"{counters['unigram_loss']:.3f}"),
        ("Steps", counters["steps"]),
        ("Resumed from step", counters["resumed_from_step"]),
        ("Passes over the samples", f"{counters['epochs']:.2f}"),
        ("Parameters", counters["parameters"]),
        ("Workers", f"{counters['workers']} on {counters['device']} in {counters['precision']}"),
        ("Real tokens a second", round(counters["tokens_per_second"])),
    ]
    examples = [
        (f"{example['before']} ___ {example['after']}", example["word"], ", ".join(example["guesses"]))
        for example in counters["filled_in"]
    ]
    return (
        f"## Train\n\n{_table(['What', 'Value'], rows)}\n\n{_table(['Held-out text', 'Hidden', 'Guesses'], examples)}"
    )


def evaluate(tasks: Counters) -> str:
    sections = ["## Evaluate"]
    for name, scores in tasks.items():
        labelled = [(f"{name}, mean", scores), *((f"seed {seed['seed']}", seed) for seed in scores["seeds"])]
        rows = [
            (label, f"{values['accuracy']:.3f}", f"{values['f1']:.3f}")
            for label, values in [*labelled, ("always the majority class", scores["floor"])]
        ]
        sections += [_table(["Dev set", "Accuracy", "F1"], rows), *filter(None, [one_answer_warning(name, scores)])]
    return "\n\n".join(sections)


def one_answer_warning(task: str, scores: Counters) -> str | None:
    stuck = sum(seed["one_answer"] for seed in scores["seeds"])
    if not stuck:
        return None
    return (
        f"With {stuck} of {len(scores['seeds'])} seeds the model gave one answer to every {task} pair: "
        "it did not learn the task, and those scores are the floor at best."
    )


def backup(counters: Counters) -> str:
    files, uploaded = counters["files"], set(counters["uploaded"])
    totals = f"{len(files)} files, {decimal(sum(files.values()))}, of which {len(uploaded)} were uploaded now"
    rows = [(path, decimal(size), "uploaded" if path in uploaded else "unchanged") for path, size in files.items()]
    return f"## Backup\n\n{totals}, at {escape(counters['url'])}\n\n{_table(['File', 'Size', 'State'], rows)}"


def escape(text: str) -> str:
    """File names and corpus text stay text: no links, pictures, HTML or new table cells."""
    return re.sub(
        r"[\\`*_\[\]<>|&~!#@$]|:(?=//)|(?<=www)\.", lambda match: f"&#{ord(match[0])};", " ".join(text.split())
    )


def _table(header: list[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[f"{cell:,}" if isinstance(cell, int) else escape(str(cell)) for cell in row] for row in rows]
    if len(cells) > MAX_ROWS:
        cells[MAX_ROWS:] = [[f"and {len(cells) - MAX_ROWS:,} more", *[""] * (len(header) - 1)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])
