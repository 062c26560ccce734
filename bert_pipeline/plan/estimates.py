"""What a run will take, worked out before it starts."""

import os
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from rich.filesize import decimal

from bert_core.hardware.devices import Devices, Workers
from bert_core.hardware.processors import likely_gpu_flops, this_cpu
from bert_core.settings import Settings, Stage
from bert_pipeline.plan.plan import Plan
from corpus.formats.shard_files import Candidate, ShardFile, a_shard_among
from corpus.formats.survey import Survey
from corpus.labelled.glue import GLUE
from corpus.labelled.task import MRPC
from corpus.readers.files.small_files import read_json_object
from corpus.sources.corpus_size import CorpusSize, measure
from corpus.tokenizer.files import load_tokenizer
from corpus.tokenizer.training import trained_on
from training.model import sizes

QUICK_SAMPLE_BYTES, THOROUGH_SAMPLE_BYTES = 1 << 20, 12 << 20
USUAL_TOKENS_PER_BYTE, PAIR_TOKENS = 0.23, 53
"""Of English text, and in a pair of MRPC."""
PAIR_GROWTH = 1.2
"""A pair's random half is used again in its own place."""
SHARD_BYTES_PER_TOKEN, MASK_BYTES, DOCUMENT_BYTES = 1.6, 7, 72
PROCESS_BYTES = 600 << 20
TEXT_BYTES_PER_SECOND = 3e6
CORE_FLOPS, ONEDNN_CORE_FLOPS, BF16_CORE_FLOPS = 30e9, 40e9, 70e9
"""These are the rates of a whole step on one core: in fp32, in fp32 where oneDNN is faster, and on bf16 units."""


@dataclass(frozen=True)
class Estimates:
    tokens: int | None
    """In the corpus. None if its size is not known."""
    disk_bytes: int
    """What the stages that are not cached add to the workspace."""
    memory_bytes: int | None
    """Of one worker's device."""
    least_memory_bytes: int | None
    """For the weights and the optimiser alone."""
    seconds: int

    def rows(self) -> list[tuple[str, str]]:
        minutes = max(1, round(self.seconds / 60))
        duration = f"{minutes} min" if minutes < 120 else f"{minutes / 60:,.0f} h"
        rows = [
            ("Tokens", self.tokens and f"{float(f'{self.tokens:.3g}'):,.0f}"),
            ("Disk", decimal(self.disk_bytes)),
            ("Memory per device", self.memory_bytes and decimal(self.memory_bytes)),
            ("Time", duration),
        ]
        return [(label, f"about {value}") for label, value in rows if value]

    def __str__(self) -> str:
        return "; ".join(f"{label.lower()}: {value}" for label, value in self.rows())


class _Corpus(NamedTuple):
    text: CorpusSize
    tokens: float
    used_tokens: float
    vocabulary: int


def estimate(
    settings: Settings, plan: Plan, to_do: list[Stage], workers: Workers, devices: Devices, *, thorough: bool
) -> Estimates:
    corpus = _measure_corpus(settings, plan, thorough)
    config = _model_config(settings, plan, corpus.vocabulary)
    model_bytes = 4 * (
        sizes.weights_of(config) + config.hidden_size * (config.hidden_size + config.max_position_embeddings)
    )
    samples = [_sample_tokens(corpus, phase) for phase in settings.phases]
    masks = [MASK_BYTES * phase.train.mask_rate * phase.samples.static_masks for phase in settings.phases]
    id_bytes = 2 if corpus.vocabulary <= 2**16 else 4
    parts = corpus.text.text_bytes + DOCUMENT_BYTES * corpus.text.documents + id_bytes * corpus.tokens
    trained = model_bytes * (1 + 3 * min(settings.train.keep_checkpoints, 10))
    disk = {
        "download": sum(each.size or 0 for each in plan.sources if each.transport != "local")
        if not settings.corpus.max_documents
        else corpus.text.text_bytes,
        "preprocess": parts + sum(tokens * (id_bytes + extra) for tokens, extra in zip(samples, masks, strict=True)),
        "balance": sum(
            tokens * (SHARD_BYTES_PER_TOKEN + extra / 2) for tokens, extra in zip(samples, masks, strict=True)
        ),
        "train": trained * settings.trains,
        "backup": 0 if settings.backup.url else trained,
    }
    memory = least = None
    seconds = corpus.text.text_bytes / TEXT_BYTES_PER_SECOND * ("preprocess" in to_do)
    if "train" in to_do and settings.trains:
        least = int(sizes.state_bytes(config, settings.train, workers.number))
        memory = least + int(_working_bytes(settings, config, workers, devices))
        seconds += _training_flops(settings, plan, config, samples) / _flops_per_second(
            settings, config, workers, devices
        )
    disk_bytes = int(sum(disk.get(stage, 0) for stage in to_do))
    return Estimates(int(corpus.tokens) or None, disk_bytes, memory, least, int(seconds))


def _measure_corpus(settings: Settings, plan: Plan, thorough: bool) -> _Corpus:
    vocabulary = plan.tokenizer.counters["size"] if plan.tokenizer else settings.tokenizer.vocab_size
    readable = ("local", "s3") if thorough else ("local",)
    files = [
        Candidate(each.location, each.location, each.size or 0) for each in plan.sources if each.transport in readable
    ]
    if shard := a_shard_among(files):
        return _Corpus(CorpusSize(), tokens := _tokens_in_shards(shard, files), tokens, vocabulary)
    budget = THOROUGH_SAMPLE_BYTES if thorough else QUICK_SAMPLE_BYTES
    text = measure(plan.sources, settings.corpus, budget, may_fetch=thorough)
    tokens_per_byte = USUAL_TOKENS_PER_BYTE
    lines = [line for document in text.sample for line in document.split("\n")]
    if lines := lines[:: 1 + 2 * sum(map(len, lines)) // budget]:
        tokenizer = (
            load_tokenizer(plan.tokenizer.read()[0].parent) if plan.tokenizer else trained_on(lines, settings.tokenizer)
        )
        ids = sum(map(len, tokenizer.encode_batch_fast(lines, add_special_tokens=False)))
        tokens_per_byte = ids / sum(len(line.encode()) + 1 for line in lines)
        if not plan.tokenizer and text.text_bytes < 2 * budget:  # a small corpus cannot fill a large vocabulary
            vocabulary = tokenizer.get_vocab_size()
    return _Corpus(text, tokens_per_byte * text.text_bytes, tokens_per_byte * text.weighted_bytes, vocabulary)


def _tokens_in_shards(shard: ShardFile, files: list[Candidate]) -> float:
    rows = next(shard.read(None), None)
    per_row = Survey.of(rows).tokens / len(rows) if rows else 0
    return per_row * shard.count() * sum(file.size for file in files) / shard.size


def _sample_tokens(corpus: _Corpus, phase: Settings) -> float:
    if not corpus.text.text_bytes:  # shards are taken as they are
        return corpus.tokens
    growth = PAIR_GROWTH if phase.samples.objective == "mlm-nsp" else 1
    return corpus.used_tokens * phase.samples.passes * growth * (1 + 2 / phase.samples.length)


def _model_config(settings: Settings, plan: Plan, vocabulary: int) -> Any:
    given = read_json_object(plan.start.folder / "config.json") if plan.start.folder else plan.start.config or {}
    usual = sizes.config_of(settings.model) | {"max_position_embeddings": plan.start.longest_sequence(settings)}
    return SimpleNamespace(**usual | given | {"vocab_size": max(vocabulary, given.get("vocab_size", 0))})


def _working_bytes(settings: Settings, config: Any, workers: Workers, devices: Devices) -> float:
    train, on_cpu = settings.train, workers.device == "cpu"
    is_short = train.precision not in ("fp32", "tf32") and (not on_cpu or _runs_on_bf16_units(settings, config))
    number_bytes = 2 if is_short else 4
    fitting = sizes.fitting_tokens(config, train, devices.memory, number_bytes, workers.number)
    room = train.micro_batch_tokens or (sizes.CPU_MICRO_BATCH_TOKENS if on_cpu else fitting)
    step = max(phase.train.batch_size * phase.samples.length for phase in settings.phases) / workers.number
    return PROCESS_BYTES + min(room, step) * sizes.bytes_per_token(config, train, number_bytes)


def _training_flops(settings: Settings, plan: Plan, config: Any, samples: list[float]) -> float:
    """Evaluation's too."""
    rows = (len(task.train) if task else GLUE.get(name, GLUE[MRPC]).rows[0] for name, task in plan.tasks.items())
    task_tokens = PAIR_TOKENS * sum(rows)
    flops = 0.0
    for phase, tokens in zip(settings.phases, samples, strict=True):
        train, length = phase.train, phase.samples.length
        if train.mode == "finetune":
            tokens, length = task_tokens, PAIR_TOKENS
        seen = train.tokens or (train.epochs or 0) * tokens or train.steps * train.batch_size * length
        attention = 12 * config.num_hidden_layers * config.hidden_size * length
        flops += seen * (6 * sizes.weights_at_work(config, train.mask_rate) + attention)
    if settings.reaches("evaluate") and settings.train.mode != "finetune":
        passes = settings.evaluate.seeds * settings.evaluate.epochs * (1 + len(plan.baselines))
        flops += 6 * sizes.weights_at_work(config, 0) * task_tokens * passes
    return flops


def _runs_on_bf16_units(settings: Settings, config: Any) -> bool:
    """CPU workers are taken to have this machine's processor."""
    return settings.train.precision in (None, "bf16") and this_cpu().gains_from_bf16(config.hidden_size)


def _flops_per_second(settings: Settings, config: Any, workers: Workers, devices: Devices) -> float:
    if workers.device != "cpu":
        return likely_gpu_flops(devices.capability) * workers.number
    in_fp32 = ONEDNN_CORE_FLOPS if this_cpu().gains_from_onednn(config.hidden_size) else CORE_FLOPS
    return (BF16_CORE_FLOPS if _runs_on_bf16_units(settings, config) else in_fp32) * (os.cpu_count() or 1)
