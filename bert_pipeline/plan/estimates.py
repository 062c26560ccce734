"""Estimates, before a run starts, the disk and memory that it will take, and the order of magnitude of its time."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, assert_never

import numpy as np
from rich.filesize import decimal

from bert_core.cluster.inputs import Input
from bert_core.hardware.devices import Devices, Workers
from bert_core.hardware.processors import likely_gpu_flops, this_cpu
from bert_core.settings import EvaluateSettings, Settings, Stage, name_of_task
from bert_core.storage.store import Output
from bert_pipeline.plan.start_model import planned_shape
from corpus.formats.shard_files import Candidate, ShardFile, a_shard_among
from corpus.formats.survey import Survey
from corpus.labelled.glue import GLUE
from corpus.labelled.task import MRPC, Example, Task
from corpus.sources.corpus_size import CorpusSize, measure
from corpus.sources.files import SourceFile
from corpus.tokenizer.files import load_tokenizer, load_vocabulary
from corpus.tokenizer.fit import TokenizerFit
from corpus.tokenizer.train_vocabulary import trained_on
from training.evaluation.fitting import SEARCHED_RATE_STEPS, keeps_model, likely_tokens, most_passes, searches_rates
from training.jobs import Start
from training.model.costs import RunSize
from training.model.sizes import (
    CPU_MICRO_BATCH_TOKENS,
    ModelShape,
    bytes_per_token,
    fitting_tokens,
    kept_attention_bytes,
    state_bytes,
)

QUICK_SAMPLE_BYTES, THOROUGH_SAMPLE_BYTES = 1 << 20, 12 << 20
ENGLISH_TOKENS_PER_BYTE = 0.23
TASK_ROW_TOKENS = 53
"""The rows of a task that is still to be downloaded or made are taken to be as long as MRPC's."""
FINE_TUNING_SECONDS_PER_LAYER = 0.008
"""On a CPU, a step of fine-tuning has this overhead for each layer, which is most of a small model's time."""
PAIR_GROWTH = 1.2
"""Sentence pairs hold more tokens than the corpus, because a random second half also appears in its own document."""
SHARD_BYTES_PER_TOKEN, STORED_MASK_BYTES, DOCUMENT_OVERHEAD_BYTES = 1.6, 7, 72
SKETCH_BYTES, SKETCH_BYTES_PER_BYTE = 1400, 4
"""The search for near copies takes this much disk for each document, or for each byte of short documents."""
WORKER_PROCESS_BYTES = 600 << 20
SERVER_BYTES = 1700 << 20
"""The flow, Prefect's server and Ray's processes take this much memory. Each local CPU worker is charged a share."""
PREPROCESSED_BYTES_PER_SECOND = 3e6
CORE_FLOPS, ONEDNN_CORE_FLOPS, BF16_CORE_FLOPS = 30e9, 40e9, 70e9
"""These are the rates of a whole step on one core: in fp32, in fp32 where oneDNN is faster, and on bf16 units."""


@dataclass(frozen=True)
class Estimates:
    tokens: int | None
    """The corpus has about this many tokens. It is None if the corpus's size is not known."""
    disk_bytes: int
    """The stages that are not cached add this much to the workspace."""
    memory_bytes: int | None
    """One training worker needs this much memory on its device. It is None if nothing is trained."""
    least_memory_bytes: int | None
    """The weights and the optimiser alone need this much memory, however small the micro-batches are."""
    seconds: int
    fine_tuning_seconds: int = 0
    """Evaluation takes at most this much of the time. Fine-tuning that stops early takes less."""
    pieces_per_word: float | None = None
    """The starting model's own tokenizer cuts a word of the corpus into this many pieces."""
    advice: str | None = None
    """This says what to do if that tokenizer does not fit the corpus."""

    def rows(self) -> list[tuple[str, str]]:
        """Returns a label and a rounded value for each estimate that is known."""
        rows = [
            ("Tokens", self.tokens and f"{float(f'{self.tokens:.3g}'):,.0f}"),
            ("Disk", decimal(self.disk_bytes)),
            ("Memory per device", self.memory_bytes and decimal(self.memory_bytes)),
            ("Time", _duration(self.seconds)),
            ("Of that, fine-tuning", self.fine_tuning_seconds and f"{_duration(self.fine_tuning_seconds)} at most"),
            ("The model's tokenizer", self.pieces_per_word and f"{self.pieces_per_word:.1f} pieces per word"),
        ]
        return [(label, f"about {value}") for label, value in rows if value]

    def __str__(self) -> str:
        return "; ".join(f"{label.lower()}: {value}" for label, value in self.rows())


def _duration(seconds: int) -> str:
    minutes = max(1, round(seconds / 60))
    return f"{minutes} min" if minutes < 120 else f"{minutes / 60:,.0f} h"


class _MeasuredCorpus(NamedTuple):
    text: CorpusSize
    """This is empty if the sources are shards, or if their size is not known."""
    tokens: float
    weighted_tokens: float
    """This counts each source as often as its weight says."""
    vocabulary: int

    def sample_tokens(self, phase: Settings) -> float:
        """Estimates the tokens in all samples of a phase."""
        if not self.text.text_bytes:  # Shards are taken as they are.
            return self.tokens
        growth = PAIR_GROWTH if phase.samples.objective == "mlm-nsp" else 1
        return self.weighted_tokens * phase.samples.passes * growth * (1 + 2 / phase.samples.length)


def estimate(
    settings: Settings,
    stages: Sequence[Stage],
    workers: Workers,
    devices: Devices,
    *,
    sources: list[SourceFile],
    tokenizer: Output | None,
    start: Start,
    tasks: Mapping[str, Task | None],
    baselines: int,
    thorough: bool,
) -> Estimates:
    """Estimates what running `stages` takes. A `thorough` estimate reads more of the corpus, and may download some.

    In `tasks`, a task that has not been downloaded yet is None.
    """
    corpus = _measure_corpus(settings, sources, tokenizer, thorough)
    shape = planned_shape(settings, start, corpus.vocabulary)
    model_bytes = 4 * (shape.weights + shape.width * (shape.width + start.longest_sequence(settings)))
    disk_bytes = sum(_disk_bytes(stage, settings, sources, corpus, model_bytes) for stage in stages)
    seconds = corpus.text.text_bytes / PREPROCESSED_BYTES_PER_SECOND if "preprocess" in stages else 0
    memory = least_memory = None
    speed = _flops_per_second(settings, shape.width, workers, devices)
    if "train" in stages and settings.trains:
        least_memory = int(state_bytes(shape, settings.train, workers.number))
        memory = least_memory + int(_working_bytes(settings, shape, workers, devices))
        seconds += _training(settings, corpus, tasks).flops(shape) / speed
    fine_tuning = 0.0
    if "evaluate" in stages and settings.is_pretraining:
        overhead = FINE_TUNING_SECONDS_PER_LAYER * shape.layers if workers.device == "cpu" else 0
        sizes = [_evaluation(name, task, settings.evaluate, shape) for name, task in tasks.items()]
        fine_tuning = (1 + baselines) * sum(size.flops(shape) / speed + size.steps * overhead for size in sizes)
    fit = _fit_of_models_tokenizer(corpus.text, tokenizer, start)
    return Estimates(
        int(corpus.tokens) or None,
        int(disk_bytes),
        memory,
        least_memory,
        int(seconds + fine_tuning),
        math.ceil(fine_tuning),
        pieces_per_word=fit.pieces_per_word if fit else None,
        advice=fit.warning(is_models_own=True) if fit and settings.keeps_models_tokenizer else None,
    )


def _fit_of_models_tokenizer(text: CorpusSize, tokenizer: Output | None, start: Start) -> TokenizerFit | None:
    own = start.replaced_tokenizer or (tokenizer and Input.of(tokenizer))
    if not (start.folder and own and (lines := _sampled_lines(text, QUICK_SAMPLE_BYTES))):
        return None
    vocabulary = load_vocabulary(own.read())
    encoded = load_tokenizer(own.path).encode_batch_fast(lines, add_special_tokens=False)
    ids = np.fromiter((index for line in encoded for index in line.ids), int)
    return TokenizerFit.of(np.bincount(ids, minlength=vocabulary.size), vocabulary)


def _sampled_lines(text: CorpusSize, budget: int) -> list[str]:
    lines = [line for document in text.sample for line in document.split("\n")]
    return lines[:: 1 + 2 * sum(map(len, lines)) // budget]


def _measure_corpus(
    settings: Settings, sources: list[SourceFile], given_tokenizer: Output | None, thorough: bool
) -> _MeasuredCorpus:
    """Tokenizes a sample of the corpus, with the given tokenizer or with one that is trained on the sample."""
    vocabulary = given_tokenizer.counters["size"] if given_tokenizer else settings.tokenizer.vocab_size
    readable = ("local", "s3") if thorough else ("local",)
    files = [Candidate(each.location, each.location, each.size or 0) for each in sources if each.transport in readable]
    if shard := a_shard_among(files):
        tokens = _tokens_in_shards(shard, files)
        return _MeasuredCorpus(CorpusSize(), tokens, tokens, vocabulary)
    budget = THOROUGH_SAMPLE_BYTES if thorough else QUICK_SAMPLE_BYTES
    text = measure(sources, settings.corpus, budget, may_fetch=thorough)
    tokens_per_byte = ENGLISH_TOKENS_PER_BYTE
    if lines := _sampled_lines(text, budget):
        if given_tokenizer:
            tokenizer = load_tokenizer(given_tokenizer.read()[0].parent)
        else:
            tokenizer = trained_on(lines, settings.tokenizer)
            if text.text_bytes < 2 * budget:  # A small corpus cannot fill a large vocabulary.
                vocabulary = tokenizer.get_vocab_size()
        ids = sum(map(len, tokenizer.encode_batch_fast(lines, add_special_tokens=False)))
        tokens_per_byte = ids / sum(len(line.encode()) + 1 for line in lines)
    return _MeasuredCorpus(text, tokens_per_byte * text.text_bytes, tokens_per_byte * text.weighted_bytes, vocabulary)


def _tokens_in_shards(shard: ShardFile, files: list[Candidate]) -> float:
    """Scales the tokens in the first rows of one shard up to the size of all files."""
    rows = next(shard.read(None), None)
    per_row = Survey.of(rows).tokens / len(rows) if rows else 0
    return per_row * shard.count() * sum(file.size for file in files) / shard.size


def _disk_bytes(
    stage: Stage, settings: Settings, sources: list[SourceFile], corpus: _MeasuredCorpus, model_bytes: int
) -> float:
    """Estimates what a stage adds to the workspace. The type checker refuses a stage that has no case here."""
    sample_tokens = sum(map(corpus.sample_tokens, settings.phases))
    masked_phases = [phase for phase in settings.phases if phase.samples.static_masks]
    mask_bytes = STORED_MASK_BYTES * sum(corpus.sample_tokens(phase) * phase.train.mask_rate for phase in masked_phases)
    model_and_checkpoints = model_bytes * (1 + 3 * min(settings.train.keep_checkpoints, 10))
    kept_models = model_bytes * sum(
        keeps_model(name_of_task(task), settings.evaluate) for task in settings.evaluate.tasks
    )
    match stage:
        case "download":
            remote_bytes = sum(each.size or 0 for each in sources if each.transport != "local")
            return corpus.text.text_bytes if settings.corpus.max_documents else remote_bytes
        case "preprocess":
            documents = corpus.text.text_bytes + DOCUMENT_OVERHEAD_BYTES * corpus.text.documents
            documents += min(SKETCH_BYTES * corpus.text.documents, SKETCH_BYTES_PER_BYTE * corpus.text.text_bytes)
            id_bytes = 2 if corpus.vocabulary <= 2**16 else 4
            return documents + id_bytes * (corpus.tokens + sample_tokens) + mask_bytes
        case "balance":
            return SHARD_BYTES_PER_TOKEN * sample_tokens + mask_bytes / 2
        case "train":
            return model_and_checkpoints if settings.trains else 0
        case "evaluate":
            return kept_models * (1 + len(settings.evaluate.baselines or []))
        case "backup":
            return 0 if settings.backup.url else model_and_checkpoints + kept_models
        case _:
            assert_never(stage)


def _working_bytes(settings: Settings, shape: ModelShape, workers: Workers, devices: Devices) -> float:
    """Estimates what a worker needs beside the weights and the optimiser: processes and one micro-batch."""
    train, on_cpu = settings.train, workers.device == "cpu"
    is_16_bit = train.precision not in ("fp32", "tf32") and (not on_cpu or _runs_on_bf16_units(settings, shape.width))
    number_bytes = 2 if is_16_bit else 4
    fitting = fitting_tokens(shape, train, devices.memory, number_bytes, workers.number)
    micro_batch_tokens = train.micro_batch_tokens or (CPU_MICRO_BATCH_TOKENS if on_cpu else fitting)
    step_tokens = max(phase.train.batch_size * phase.samples.length for phase in settings.phases) / workers.number
    token_bytes = bytes_per_token(shape, train, number_bytes)
    if on_cpu:
        token_bytes += kept_attention_bytes(shape, train, max(phase.samples.length for phase in settings.phases))
    activations = min(micro_batch_tokens, step_tokens) * token_bytes
    servers = SERVER_BYTES / workers.number if on_cpu and not settings.ray_address else 0
    return WORKER_PROCESS_BYTES + servers + activations


def _training(settings: Settings, corpus: _MeasuredCorpus, tasks: Mapping[str, Task | None]) -> RunSize:
    if settings.is_finetuning:
        return RunSize.of(settings, [_rows_and_tokens(name, task) for name, task in tasks.items()])
    rows = [max(1, int(corpus.sample_tokens(phase) / phase.samples.length)) for phase in settings.phases]
    if settings.trains_embedder:  # A short document is a sample by itself.
        count = max(rows[0], int(corpus.text.documents))
        return RunSize.of(settings, [(count, max(count, int(corpus.weighted_tokens)))] * len(rows))
    data = [(count, count * phase.samples.length) for count, phase in zip(rows, settings.phases, strict=True)]
    return RunSize.of(settings, data)


def _evaluation(name: str, task: Task | None, settings: EvaluateSettings, shape: ModelShape) -> RunSize:
    """Returns the size of all fine-tuning of one model on one task, if none of it stops early."""
    if task and task.kind == "retrieval":  # Reading a token costs a third of training on it.
        return RunSize(steps=0, tokens=likely_tokens([Example(text, None, 0) for text in task.documents]) // 3)
    rows, tokens = _rows_and_tokens(name, task)
    other_rates = len(SEARCHED_RATE_STEPS) - 1 if task and searches_rates(task, shape, settings) else 0
    passes = (settings.seeds + other_rates) * most_passes(rows, shape.width, settings)
    return RunSize(steps=passes * math.ceil(rows / settings.batch_size), tokens=passes * tokens)


def _rows_and_tokens(name: str, task: Task | None) -> tuple[int, int]:
    if task:
        return len(task.train), max(1, likely_tokens(task.train))
    rows = GLUE.get(name, GLUE[MRPC]).rows[0]
    return rows, TASK_ROW_TOKENS * rows


def _runs_on_bf16_units(settings: Settings, width: int) -> bool:
    """Tells whether CPU workers will train in bf16. They are taken to have this machine's processor."""
    return settings.train.precision in (None, "bf16") and this_cpu().gains_from_bf16(width)


def _flops_per_second(settings: Settings, width: int, workers: Workers, devices: Devices) -> float:
    if workers.device != "cpu":
        return likely_gpu_flops(devices.capability) * workers.number
    in_fp32 = ONEDNN_CORE_FLOPS if this_cpu().gains_from_onednn(width) else CORE_FLOPS
    return (BF16_CORE_FLOPS if _runs_on_bf16_units(settings, width) else in_fp32) * (os.cpu_count() or 1)
