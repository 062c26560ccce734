"""Describes each stage in Markdown, for its artifact and for the run's report."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.filesize import decimal

from bert_core.scores.wording import caveats, judged, main_metric_name, metrics_of, shown
from bert_core.storage.manifest import Counters
from bert_pipeline.reports.training_notes import export_note, finetuning_path, training_path
from corpus.filters.drops import Drops

MAX_ROWS = 40
EXCERPTS = "### Excerpts"
"""Whatever quotes the user's text stands below this heading, which ends a section. An artifact stops before it."""
TRAINING_FIGURES: dict[str, tuple[str, Callable[[Any], object]]] = {
    "heldout_perplexity": ("Perplexity", "{:,.1f}".format),
    "heldout_accuracy": ("Masked words guessed right", "{:.1%}".format),
    "unigram_accuracy": ("The same by word frequency", "{:.1%}".format),
    "next_sentence_accuracy": ("Next sentences told right", "{:.1%}".format),
    "tokens_per_second": ("Real tokens a second", round),
    "sequences_per_second": ("Sequences a second", "{:,.1f}".format),
    "data_wait_share": ("Time spent waiting for data", "{:.1%}".format),
    "peak_memory_bytes": ("Peak memory of a worker", decimal),
    "flops_utilisation": ("Model FLOPs utilisation", "{:.0%}".format),
    "best_step": ("Step of the best checkpoint", int),
}


def check(rows: list[tuple[str, str]]) -> str:
    return f"## Check\n\n{table(['What', 'Value'], rows)}"


def download(counters: Counters) -> str:
    files = counters["files"]
    rows = [
        (file["name"], decimal(file["size"]), file["digest"][:12], file["max_documents"] or "all") for file in files
    ]
    text = f"## Download\n\n{table(['File', 'Size', 'Digest', 'Documents'], rows)}" if rows else "## Download"
    for name, (train, dev) in counters.get("task_rows", {}).items():
        text += f"\n\n{escape(name)}: {train:,} training and {dev:,} dev rows."
    return text


def preprocess(counters: Counters, length: int) -> str:
    rows: list[tuple[str, object]] = [
        *((f"Files read as {name}", count) for name, count in counters["formats"].items()),
        ("Tokens read", counters["tokens"]),
        ("Documents kept", counters["documents"]),
        ("Held-out documents", counters["heldout_documents"]),
        ("Training samples", counters["train_samples"]),
        ("Tokens in them", counters["train_tokens"]),
        ("Held-out samples", counters["heldout_samples"]),
        ("Vocabulary", counters["vocabulary_size"]),
        ("Unknown tokens", f"{counters['unknown_share']:.2%}"),
        ("Pieces in a word", f"{counters['pieces_per_word']:.2f}"),
    ]
    if "random_pairs" in counters:
        rows.append(("Pairs with a random second half", f"{counters['random_pairs'] / counters['train_samples']:.1%}"))
    drops = Drops(**counters["drops"])
    dropped = list(drops.counts.items())
    excerpts = [(reason, " ▪ ".join(examples)) for reason, examples in drops.examples.items()]
    bars = length_bars(counters, length)
    lengths = [(label, count, "█" * round(20 * count / max(counters["length_histogram"]))) for label, count in bars]
    tables = [
        table(["What", "Count"], rows),
        table(["Dropped", "Count"], dropped) if dropped else "Nothing was dropped.",
        table(["Length", "Samples", ""], lengths),
    ]
    if excerpts:
        tables += [EXCERPTS, table(["Dropped", "Examples"], excerpts)]
    return "\n\n".join(["## Preprocess", *tables])


def length_bars(counters: Counters, length: int) -> list[tuple[str, int]]:
    bars = counters["length_histogram"]
    return [(f"up to {-(-(index + 1) * length // len(bars))}", count) for index, count in enumerate(bars)]


def imported(counters: Counters) -> str:
    heldout = f"{counters['heldout_files']:,} test files" if counters["heldout_files"] else "the same files"
    copies, quoting = counters.get("heldout_copies", 0), counters.get("dev_rows", 0)
    used = counters["train_samples"] + counters["heldout_samples"]
    rows: list[tuple[str, object]] = [
        *((f"Shards read as {name}", count) for name, count in counters["formats"].items()),
        ("Rows read", counters["rows"]),
        ("Training samples", counters["train_samples"]),
        ("Tokens in them", counters["train_tokens"]),
        (f"Held-out samples, from {heldout}", counters["heldout_samples"]),
        ("Rows left out as copies of held-out text", copies),
        ("Rows left out for quoting a dev set", quoting),
        ("Rows of test files that are not needed", counters["rows"] - used - copies - quoting),
        ("Longest row", counters["longest"]),
        ("Masks", "as stored" if counters["stored_masks"] else "drawn in training"),
    ]
    return f"## Preprocess\n\nThe corpus is shards, so nothing was tokenized.\n\n{table(['What', 'Count'], rows)}"


def balance(counters: Counters) -> str:
    sizes, bins = counters["shard_rows"], len(counters.get("bin_rows", [0]))
    rows = [
        (number if bins > 1 else "all", in_bin.count(size), size)
        for number, in_bin in enumerate(sizes[start::bins] for start in range(bins))
        for size in sorted(set(in_bin), reverse=True)
    ]
    totals = f"{counters['rows']:,} samples with {counters['tokens']:,} tokens, shuffled."
    return f"## Balance\n\n{totals}\n\n{table(['Length bin', 'Shards', 'Rows in each'], rows)}"


def train(counters: Counters, model: str) -> str:
    phases = counters.get("phases", [counters])
    rows = [
        ("Model", model),
        ("Held-out loss", f"{counters['heldout_loss']:.3f}"),
        ("The same at the start", f"{counters['curve'][0]['heldout_loss']:.3f}"),
        ("Loss of guessing by word frequency", f"{counters['unigram_loss']:.3f}"),
        ("Steps", counters["steps"]),
        ("Exported step", counters.get("exported_step", counters["steps"])),
        ("Resumed from step", counters["resumed_from_step"]),
        (
            "Passes over the samples",
            ", then ".join(f"{phase['epochs']:.2f}" for phase in phases),
        ),
        ("Parameters", counters["parameters"]),
        ("Trained on", training_path(counters)),
        *((label, show(counters[name])) for name, (label, show) in TRAINING_FIGURES.items() if counters.get(name)),
    ]
    examples = [
        (f"{example['before']} ___ {example['after']}", example["word"], ", ".join(example["guesses"]))
        for example in counters["filled_in"]
    ]
    excerpts = table(["Held-out text", "Hidden", "Guesses"], examples)
    return "\n\n".join(
        filter(None, ["## Train", table(["What", "Value"], rows), export_note(counters), EXCERPTS, excerpts])
    )


def finetune(counters: Counters, model: str) -> str:
    (metrics,) = map(metrics_of, counters["tasks"].values())
    rows = [
        (row["epoch"], row["step"], *(f"{row[name]:.3f}" for name in ("train_loss", *metrics)))
        for row in counters["curve"]
    ]
    curve = table(["Epoch", "Step", "Training loss", *(f"Dev {name}" for name in metrics.values())], rows)
    where = f"Fine-tuned on {training_path(counters)}: {escape(model)}"
    return "\n\n".join(["## Train", where, curve, evaluate(counters["tasks"], {})])


def loader(figures: Counters) -> str:
    rows = [
        ("Batches", f"{figures['batches']:,} of up to {figures['batch_size']} samples"),
        ("Samples a second, in one process", round(figures["samples_per_second"])),
        ("Real tokens a second", round(figures["tokens_per_second"])),
        ("Padding", f"{figures['padding_share']:.1%}"),
    ]
    return f"## Train\n\nOnly the loader ran.\n\n{table(['What', 'Value'], rows)}"


def evaluate(tasks: Counters, baselines: Counters) -> str:
    sections = ["## Evaluate"]
    for task, scores in tasks.items():
        metrics = metrics_of(scores)
        means = {"this model": scores} | {f"baseline {name}": theirs[task] for name, theirs in baselines.items()}
        single = {"always the majority answer": scores["floor"]} | {
            f"seed {each['seed']}": each for each in scores["seeds"]
        }
        rows = [(label, *(shown(each, metric) for metric in metrics)) for label, each in means.items()]
        rows += [(label, *(f"{each[metric]:.3f}" for metric in metrics)) for label, each in single.items()]
        sections.append(table([f"{escape(task)}, dev set", *metrics.values()], rows))
        gains = [("always the majority answer", judged(scores.get("gain_over_floor")))]
        gains += [(f"baseline {name}", judged(theirs[task].get("gain"))) for name, theirs in baselines.items()]
        sections.append(table(["Against", f"This model's {main_metric_name(scores)} is"], gains))
        sections += map(escape, caveats(task, scores))
        if path := finetuning_path(scores):
            sections.append(f"Fine-tuning ran in {path}.")
    return "\n\n".join(sections)


def verdict(sentence: str, html_report: str) -> str:
    return f"## Verdict\n\n{escape(sentence)}\n\nThe whole report is {escape(html_report)}"


def backup(counters: Counters) -> str:
    files, uploaded = counters["files"], set(counters["uploaded"])
    totals = f"{len(files)} files, {decimal(sum(files.values()))}, of which {len(uploaded)} were uploaded now"
    rows = [(path, decimal(size), "uploaded" if path in uploaded else "unchanged") for path, size in files.items()]
    return f"## Backup\n\n{totals}, at {escape(counters['url'])}\n\n{table(['File', 'Size', 'State'], rows)}"


def without_excerpts(markdown: str) -> str:
    return markdown.partition(f"\n\n{EXCERPTS}\n")[0]


def escape(text: str) -> str:
    """File names and corpus text stay text: no links, pictures, HTML or new table cells."""
    return re.sub(
        r"[\\`*\[\]<>|&~!#@$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.",
        lambda match: f"&#{ord(match[0])};",
        " ".join(text.split()),
    )


def table(header: list[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[f"{cell:,}" if isinstance(cell, int) else escape(str(cell)) for cell in row] for row in rows]
    if len(cells) > MAX_ROWS:
        cells[MAX_ROWS:] = [[f"and {len(cells) - MAX_ROWS:,} more", *[""] * (len(header) - 1)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])
