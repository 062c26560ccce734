"""Measures the held-out losses that the gate compares, on samples that none of the models was trained on.

Each run keeps a sketch of the text that its model has seen: a sample of hashes of its passages.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from bert_core.cluster.inputs import Input
from bert_core.errors import DamagedOutput
from bert_core.events import warn
from bert_core.families import longest_sequence, reads_segments
from bert_core.files import json_digest, replacing
from bert_core.results.data import ImportCounts
from bert_core.results.training import BlockLosses, PretrainMetrics
from bert_core.settings import Settings
from bert_core.storage.record import RunRecord
from bert_core.storage.store import Output
from bert_pipeline.nightly.model_line import Attempt
from bert_pipeline.nightly.night import Night
from bert_pipeline.plan.keys import spec_of
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Samples
from corpus.filters.seen import NOTHING, SEEN, SketchJob, joined, write_unseen
from corpus.readers.files.small_files import read_json_object
from corpus.shards import HELDOUT, TRAIN
from corpus.tokenizer.files import load_tokenizer
from training.jobs import MODEL, RescoreJob


def can_read(trained: Output, samples: Samples, settings: Settings) -> bool:
    """Returns whether a model has the objective, vocabulary, positions and segments that tonight's samples need."""
    model, counts = trained.read_folder(MODEL), samples.counts
    theirs, ours = (load_tokenizer(folder).get_vocab() for folder in (model, samples.tokenizer))
    config = read_json_object(model / "config.json")
    longest = counts.longest if isinstance(counts, ImportCounts) else settings.phases[-1].samples.length
    has_segments = reads_segments(config) or settings.samples.objective != "mlm-nsp"
    if PretrainMetrics.model_validate(trained.counters).is_of_embedder != settings.trains_embedder:
        return False
    return theirs == ours and longest <= (longest_sequence(config) or longest) and has_segments


def unseen_samples(samples: Samples, night: Night, run: str, rivals: list[Attempt]) -> Output | None:
    """Returns the held-out samples that are new to tonight's model and to all its rivals, if it has any rival.

    It also saves the sketch of what tonight's model has seen in the folder of `run`. That folder is backed up, so
    later nights have the sketch on any machine.
    """
    session = current_session()
    tonight = _sketch(samples.phases, "rescore-seen")
    seen = joined(tonight, _seen_by(night.start, night)) if night.start else joined(tonight)
    _save(seen, session.workspace.runs / run)
    if not rivals:
        return None
    others = joined(seen, *(_seen_by(rival, night) for rival in rivals))
    inputs = {HELDOUT: samples.output.digest(f"{HELDOUT}/"), "seen": json_digest([tonight.tolist(), others.tolist()])}
    return session.build(
        spec_of("rescore", {"step": "unseen samples"}, inputs),
        "rescore-samples",
        lambda folder: write_unseen(samples.output.read(f"{HELDOUT}/"), tonight, others, folder),
    )


def losses_of(trained: Output, unseen: Output, settings: Settings, name: str) -> BlockLosses:
    session = current_session()
    job = RescoreJob(
        model=Input.of(trained, MODEL),
        heldout=Input.of(unseen),
        objective=settings.samples.objective,
        use_gpu=settings.train.device != "cpu",
    )
    spec = spec_of("rescore", {"step": "losses"}, {"model": trained.digest(f"{MODEL}/"), HELDOUT: unseen.digest()})
    return BlockLosses.model_validate(session.run_job(spec, name, lambda folder: job).counters)


def _seen_by(attempt: Attempt, night: Night) -> np.ndarray:
    """Returns a model's sketch. A missing one is made from the samples left of its run and the runs it continued."""
    workspace = current_session().workspace
    with suppress(FileNotFoundError, ValueError, EOFError):
        return np.asarray(np.load(workspace.runs / attempt.run / SEEN))
    samples = []
    for each in night.line.history.with_predecessors(attempt):
        if not (record := RunRecord.find(workspace.runs / each.run)):
            continue
        with suppress(DamagedOutput):
            samples.append(workspace.store.get("preprocess", record.outputs["preprocess"]))
        if record.settings["nightly"] != "continue":
            break
    if not samples:
        warn(f"The samples that {attempt.run} was trained on are gone, so the gate may use text that it has seen.")
        return NOTHING
    sketch = _sketch(samples, "rescore-seen-earlier")
    _save(sketch, workspace.runs / attempt.run)
    return sketch


def _save(sketch: np.ndarray, run_folder: Path) -> None:
    with replacing(run_folder / SEEN) as temporary, temporary.open("wb") as file:
        np.save(file, sketch)


def _sketch(samples: list[Output], name: str) -> np.ndarray:
    parts = [Input.of(each, TRAIN) for each in {each.folder: each for each in samples}.values()]
    spec = spec_of("rescore", {"step": "sketch"}, {TRAIN: json_digest([each.digest(f"{TRAIN}/") for each in samples])})
    output = current_session().run_job(spec, name, lambda folder: SketchJob(parts=parts, folder=folder))
    return np.asarray(np.load(output.read_file(SEEN)))
