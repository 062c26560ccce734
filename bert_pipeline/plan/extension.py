"""Plans `--extend`: checks that a finished run can be trained on, and chooses the checkpoint to go on from."""

from pathlib import Path

from bert_core.backup.mirror import Mirror
from bert_core.errors import UserError
from bert_core.results.data import DownloadCounts
from bert_core.results.training import PretrainMetrics, parse_training
from bert_core.settings import LATER_PHASES, Settings
from bert_core.settings.after_training import WORD_ORDER
from bert_core.storage.record import RunRecord, checkpoints_in
from bert_core.storage.store import Output, Store
from corpus.sources.files import SourceFile
from corpus.sources.resolve import is_local
from training.engine.extension import Extension, plan_extension

FIXED_SECTIONS = ("corpus", "tokenizer", "samples", "balance", "model", "train", *LATER_PHASES)
"""A checkpoint fits only the data and the schedule that these sections of the settings gave it."""


def extend(base: RunRecord, steps: int, settings: Settings, store: Store) -> tuple[Settings, Extension]:
    """Returns the settings of the longer run, and where in the run `base` it begins."""
    if base.settings["nightly"]:
        raise UserError(f"{base.name} is a nightly run. Go on with --nightly continue, or with {_new_run(base)}.")
    if not (base.training and (counters := store.counters("train", base.outputs.get("train")))):
        raise UserError(f"{base.name} has no trained model here. Finish it or restore it, and then extend it.")
    _require_same_settings(base, settings, store)
    _require_relative_sources(base, settings)
    metrics = parse_training(counters)
    phases = metrics.phases if isinstance(metrics, PretrainMetrics) else []
    return plan_extension(
        settings,
        phase_steps=[phase.steps for phase in phases] or [metrics.steps],
        checkpoints_key=base.training,
        kept_steps=_kept_steps(store, base.training),
        steps=steps,
    )


def require_same_corpus(base: RunRecord, sources: list[SourceFile]) -> None:
    if [source.identity for source in sources] != list(base.pins["files"].values()):
        raise UserError(
            f"The corpus has changed since {base.name} was trained. For the new text, use {_new_run(base)}."
        )


def _require_same_settings(base: RunRecord, settings: Settings, store: Store) -> None:
    before = Settings.model_validate(base.settings)
    changed = []
    for section in FIXED_SECTIONS:
        old, new = getattr(before, section).keyed(), getattr(settings, section).keyed()
        changed += [f"{section}.{key}" for key in old | new if old.get(key) != new.get(key)]
    # The dev sets of labelled tasks are kept out of the samples, so only a run with none can change its tasks.
    downloaded = store.counters("download", base.outputs.get("download"))
    has_none = downloaded and not DownloadCounts.model_validate(downloaded).task_rows
    if before.evaluate.tasks != settings.evaluate.tasks and not (
        has_none and {*settings.evaluate.tasks} <= {WORD_ORDER}
    ):
        changed.append("the tasks")
    if changed:
        raise UserError(
            f"An extended run keeps the data and the training settings of {base.name}, but these options change "
            f"{' and '.join(changed)}. Leave them out, or use {_new_run(base)}."
        )


def _require_relative_sources(base: RunRecord, settings: Settings) -> None:
    for source in filter(is_local, settings.corpus.sources):
        is_relative = ":" not in source and not Path(source).expanduser().is_absolute()
        if is_relative and not (Path(source).exists() or any(Path().glob(source))):
            raise UserError(
                f"{base.name} was given the corpus {source}, which is not in this folder. Extend it from the folder "
                f"in which it was started. It read {next(iter(base.pins['files']))}."
            )


def _kept_steps(store: Store, checkpoints_key: str) -> list[int]:
    folder = store.checkpoints(checkpoints_key)
    if mirror := Mirror.of(folder, store):
        return mirror.steps()
    return [int(each.name.removeprefix("step-")) for each in checkpoints_in(folder) if Output.find(each)]


def _new_run(base: RunRecord) -> str:
    return f"--init-from {base.alias or base.name}"
