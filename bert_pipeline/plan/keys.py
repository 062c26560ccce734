"""The spec of each stage's output: all that decides its content, and so its key in the store.

Raise a stage's version when a change of code changes its result. Training's spec is in `training_plan`.
"""

from dataclasses import replace

from bert_core.errors import DamagedOutput
from bert_core.files import json_digest
from bert_core.results.data import DownloadCounts
from bert_core.settings import BalanceSettings, Settings
from bert_core.storage.record import RunRecord, in_phase
from bert_core.storage.store import Output, Spec, Store
from bert_core.workspace import Workspace
from bert_pipeline.plan.plan import Plan
from bert_pipeline.stage_results import Corpus, Samples
from corpus import shard_import
from corpus.balance import FEW_PARTS
from corpus.download import Downloader, cap_settings
from corpus.labelled.glue import GLUE
from corpus.labelled.task import read_task, task_file
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER, corpus_digest, step_versions
from corpus.readers.options import ReadOptions
from corpus.shards import HELDOUT_DOCUMENTS, TRAIN

VERSIONS = {"download": 1, "preprocess": 1, "balance": 2, "emit": 1, "model": 1, "evaluate": 6, "rescore": 1}
FIRST_SHUFFLE = 1
"""This is the version of balance that release 0.1.0 had, in which every bucket draws from every part of samples."""
UNKEYED_IN_EVALUATE = ("tasks", "text_columns", "label_column", "regression", "multi_label", "baselines")
"""The tasks' digests stand for the first five of these settings, and each baseline has an output of its own."""


def spec_of(kind: str, settings: dict[str, object], inputs: dict[str, str]) -> Spec:
    return Spec(kind, VERSIONS[kind], settings, inputs)


def download(plan: Plan) -> Spec:
    corpus = plan.settings.corpus
    inputs = {"sources": json_digest([source.identity for source in plan.sources])}
    for name, task in plan.downloaded_tasks.items():
        inputs[name if name in GLUE else f"task {name}"] = json_digest(task.model_dump()) if task else "public"
    return spec_of("download", cap_settings(corpus.max_documents, ReadOptions.of(corpus, "")), inputs)


def corpus_in(downloaded: Output, plan: Plan, store: Store) -> Corpus:
    """Finds the files that the download stage's output lists. With `max_documents` it may list fewer than the plan."""
    downloader = Downloader(store, plan.settings.corpus, plan.sources)
    pairs = zip(plan.sources, DownloadCounts.model_validate(downloaded.counters).files, strict=False)
    files = [downloader.corpus_file(source, file.key, file.max_documents) for source, file in pairs]
    files = [file.without_unused_languages(store) for file in files]
    return Corpus(downloaded, [file.finding_queries() for file in files] if plan.settings.trains_embedder else files)


def dev_sentences(corpus: Corpus, plan: Plan) -> tuple[str, ...]:
    """Returns the texts of the tasks' dev and test sets, which are kept out of the samples."""
    names = plan.downloaded_tasks if plan.settings.corpus.decontaminate else {}
    return tuple(text for name in names for text in read_task(corpus.output, name).scored_texts())


def preprocess(corpus: Corpus, plan: Plan, phase: int, store: Store) -> Spec:
    return samples_from_before_upgrade(corpus, plan, phase, store) or _new_samples(corpus, plan, phase, store)


def samples_from_before_upgrade(corpus: Corpus, plan: Plan, phase: int, store: Store) -> Spec | None:
    """Returns the spec of the samples that an earlier release began training on. Its checkpoints fit no others."""
    if not (key := plan.kept_outputs.get(in_phase("preprocess", phase))):
        return None
    try:
        made = store.get("preprocess", key).manifest
    except DamagedOutput:
        return None
    if made.settings["versions"] == _new_samples(corpus, plan, phase, store).settings["versions"]:
        return None
    return Spec(made.kind, made.version, made.settings, made.inputs)


def balance(samples: Output, settings: BalanceSettings) -> Spec:
    """Version 2 shuffles many parts in another way. It gives a few parts the same shards, which keep their key."""
    spec = spec_of("balance", settings.keyed(), {"samples": samples.digest(f"{TRAIN}/")})
    return spec if len(samples.entries(f"{TRAIN}/")) > FEW_PARTS else replace(spec, version=FIRST_SHUFFLE)


def balance_for_run(samples: Output, settings: BalanceSettings, run: RunRecord | None, workspace: Workspace) -> Spec:
    """Returns the spec of the shards that this run, or the one that it extends, had. Its checkpoints fit no others.

    A run that had none takes those of the first shuffle if the store has them.
    """
    current = balance(samples, settings)
    if (first := replace(current, version=FIRST_SHUFFLE)) == current:
        return current
    for name in filter(None, [run.name, run.extends] if run else []):
        if earlier := RunRecord.find(workspace.runs / name):
            for spec in (current, first):
                if spec.key in earlier.outputs.values():
                    return spec
    return first if workspace.store.find(first) else current


def untrained_model(samples: Output, plan: Plan) -> Spec:
    """Returns the spec of a new model before its first step, which is the baseline `start` of a run from scratch."""
    settings = plan.settings
    keyed: dict[str, object] = {
        "untrained": plan.start.digest or settings.model.keyed(),
        "seed": settings.train.seed,
        "objective": settings.samples.objective,
        "positions": plan.start.longest_sequence(settings),
    }
    return spec_of("model", keyed, {name: samples.digest(name) for name in (f"{TOKENIZER}/", TOKEN_COUNTS)})


def task_digests(corpus: Corpus, samples: Samples, plan: Plan) -> dict[str, str]:
    """Returns the digest of each task's data. The task `word-order` is made from the held-out documents."""
    digests = {name: corpus.output.digest(task_file(name)) for name in plan.downloaded_tasks}
    for name in plan.tasks.keys() - digests.keys():
        digests[name] = samples.phases[0].digest(f"{HELDOUT_DOCUMENTS}/")
    return digests


def evaluate(model_digest: str, task_digests: dict[str, str], settings: Settings) -> Spec:
    keyed = {name: value for name, value in settings.evaluate.keyed().items() if name not in UNKEYED_IN_EVALUATE}
    if settings.train.precision == "fp32":
        keyed["precision"] = "fp32"
    tasks = {f"task {name}": digest for name, digest in task_digests.items()}
    return spec_of("evaluate", keyed, {"model": model_digest} | tasks)


def _new_samples(corpus: Corpus, plan: Plan, phase: int, store: Store) -> Spec:
    if shard_import.are_shards(corpus.files, store):
        return _imported_shards(corpus, plan)
    settings = plan.settings.phases[phase]
    keyed: dict[str, object] = {
        "versions": step_versions(settings.corpus),
        "corpus": settings.corpus.keyed() | {"language": settings.corpus.sentence_language},
        "weights": json_digest([file.weight for file in corpus.files]),
        "samples": settings.samples.keyed(),
        "tokenizer": plan.tokenizer.digest() if plan.tokenizer else settings.tokenizer.keyed(),
    }
    if settings.samples.static_masks:
        keyed["masks"] = settings.train.model_dump(include={"mask_rate", "whole_word_masking", "max_predictions"})
    if plan.least_heldout_limit:
        keyed["least_heldout_limit"] = plan.least_heldout_limit
    if plan.rotation:
        keyed["rotation"] = plan.rotation
    inputs = {"corpus": corpus_digest(corpus.files), "dev": json_digest(dev_sentences(corpus, plan))}
    return spec_of("preprocess", keyed, inputs)


def _imported_shards(corpus: Corpus, plan: Plan) -> Spec:
    settings = plan.settings
    shard_import.check_settings(settings, corpus.files[0].name)
    assert plan.tokenizer
    keyed: dict[str, object] = {
        "versions": {"import": shard_import.VERSION},
        "heldout_fraction": settings.corpus.heldout_fraction,
        "samples": settings.samples.model_dump(include={"objective", "bin_size", "seed"}),
        "tokenizer": plan.tokenizer.digest(),
    }
    inputs = {"shards": shard_import.shards_digest(corpus.files), "dev": json_digest(dev_sentences(corpus, plan))}
    return spec_of("preprocess", keyed, inputs)
