"""The held-out losses of a candidate and of the line's models, on samples that none of them was trained on."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from bert_core.errors import DamagedOutput
from bert_core.events import warn
from bert_core.files import json_digest, replacing
from bert_core.storage.manifest import Counters
from bert_core.storage.record import RunRecord, in_phase
from bert_core.storage.store import Output
from bert_pipeline.cluster import call_here_or_on_cluster
from bert_pipeline.nightly.model_line import Attempt
from bert_pipeline.plan.keys import spec_of
from corpus.filters.seen import NOTHING, SEEN, SketchJob, joined, write_unseen
from corpus.preprocess import TOKENIZER
from corpus.readers.files.small_files import read_json_object
from corpus.shards import HELDOUT, TRAIN
from corpus.tokenizer.files import load_tokenizer
from tasks.run import Run
from training.jobs import MODEL, RescoreJob


def remember_seen(run: Run) -> np.ndarray:
    """Writes all that the candidate has seen into its run's folder, and returns the sketch of tonight's text alone.

    The folder is backed up, so later nights have the sketch on any machine.
    """
    assert run.night
    tonight = _sketch(run, _samples(run), "rescore-seen")
    inherited = [_seen_by(run, run.night.start)] if run.night.start else []
    _save(joined(tonight, *inherited), run.folder)
    return tonight


def can_read(run: Run, trained: Output) -> bool:
    """Returns whether a model has the vocabulary, the positions and the segments that tonight's samples need."""
    model, samples = trained.read_folder(MODEL), _samples(run)[-1]
    theirs, ours = (load_tokenizer(folder).get_vocab() for folder in (model, samples.read_folder(TOKENIZER)))
    config = read_json_object(model / "config.json")
    has_segments = config["model_type"] != "modernbert" and config.get("type_vocab_size", 2) > 1
    fits = samples.counters.get("longest", run.settings.phases[-1].samples.length) <= config["max_position_embeddings"]
    return theirs == ours and fits and (has_segments or samples.manifest.settings["samples"]["objective"] == "mlm")


def unseen_samples(run: Run, tonight: np.ndarray, rivals: list[Attempt]) -> Output:
    """Returns those of the last phase's held-out samples that are new to the candidate and to all of `rivals`."""
    samples = _samples(run)[-1]
    others = joined(np.load(run.folder / SEEN), *(_seen_by(run, rival) for rival in rivals))
    inputs = {HELDOUT: samples.digest(f"{HELDOUT}/"), "seen": json_digest([tonight.tolist(), others.tolist()])}
    return run.cached_stage(
        spec_of("rescore", {"step": "unseen samples"}, inputs),
        lambda folder: write_unseen(samples.read(f"{HELDOUT}/"), tonight, others, folder),
        name="rescore-samples",
    )


def losses_of(run: Run, trained: Output, samples: Output, name: str) -> Counters:
    def build(folder: Path) -> Counters:
        job = RescoreJob(
            model=run.handover.folder(trained, MODEL),
            heldout=run.handover.files(samples),
            with_pairs=run.settings.samples.objective == "mlm-nsp",
            use_gpu=run.settings.train.device != "cpu",
        )
        return dict(call_here_or_on_cluster(run.ray, "training.evaluation.rescore:heldout_losses", job))

    spec = spec_of("rescore", {"step": "losses"}, {"model": trained.digest(f"{MODEL}/"), HELDOUT: samples.digest()})
    return run.cached_stage(spec, build, name=name).counters


def _samples(run: Run) -> list[Output]:
    return [run.outputs[in_phase("preprocess", phase)] for phase in range(len(run.settings.phases))]


def _seen_by(run: Run, attempt: Attempt) -> np.ndarray:
    """If its run has no sketch, one is made of the samples that the store still has of it and of its forerunners."""
    assert run.night
    with suppress(FileNotFoundError, ValueError, EOFError):
        return np.asarray(np.load(run.workspace.runs / attempt.run / SEEN))
    samples = []
    for each in run.night.line.history.up_to(attempt):
        if not (record := RunRecord.find(run.workspace.runs / each.run)):
            continue
        with suppress(DamagedOutput):
            samples.append(run.store.get("preprocess", record.outputs["preprocess"]))
        if record.settings["nightly"] != "continue":
            break
    if not samples:
        warn(f"The samples that {attempt.run} was trained on are gone, so the gate may use text that it has seen.")
        return NOTHING
    sketch = _sketch(run, samples, "rescore-seen-earlier")
    _save(sketch, run.workspace.runs / attempt.run)
    return sketch


def _save(sketch: np.ndarray, run_folder: Path) -> None:
    with replacing(run_folder / SEEN) as temporary, temporary.open("wb") as file:
        np.save(file, sketch)


def _sketch(run: Run, samples: list[Output], name: str) -> np.ndarray:
    def job(folder: Path) -> SketchJob:
        parts = [part for each in samples for part in run.handover.files(each, f"{TRAIN}/")]
        return SketchJob(parts=list(dict.fromkeys(parts)), folder=folder)

    inputs = {TRAIN: json_digest([each.digest(f"{TRAIN}/") for each in samples])}
    output = run.job_stage(
        spec_of("rescore", {"step": "sketch"}, inputs), "corpus.filters.seen:write_sketch", job, name=name
    )
    return np.asarray(np.load(output.read_file(SEEN)))
