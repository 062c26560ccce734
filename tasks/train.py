"""Stage 4: pre-training on Ray Train."""

import json
from pathlib import Path

from bert_core.events import Curve, listening, say, warn
from bert_core.manifest import Counters
from bert_core.store import Spec
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from corpus.sample_parts import HELDOUT
from tasks import report
from tasks.artifacts import TrainingArtifacts
from tasks.run import Run
from training.jobs import METRICS, MODEL, TrainJob

VERSION = 1


def train(run: Run) -> None:
    samples, shards, settings = run.outputs["preprocess"], run.outputs["balance"], run.settings
    keyed = {
        "model": run.plan.start_digest or settings.model.keyed(),
        "train": settings.train.keyed(),
        "length": settings.samples.length,
    }
    inputs = {"shards": shards.digest()} | {name: samples.digest(f"{name}/") for name in (HELDOUT, TOKENIZER)}
    spec = Spec("train", VERSION, keyed, inputs)
    artifacts = TrainingArtifacts()

    def build(folder: Path) -> Counters:
        job = TrainJob(
            settings=settings,
            workers=run.workers(),
            shards=shards.read(),
            heldout=samples.read(f"{HELDOUT}/"),
            tokenizer=samples.read_folder(TOKENIZER),
            token_counts=samples.read_file(TOKEN_COUNTS),
            start_from=run.plan.start_from,
            checkpoints=run.store.checkpoints(spec.key),
            folder=folder,
        )
        say(f"Training for {settings.train.steps:,} steps on {job.workers}")
        artifacts.show_progress(0, settings.train.steps)
        with listening(artifacts):
            run.ray.call("training.launch:train_on_ray", job)
        return dict(json.loads((folder / METRICS).read_bytes()))

    counters = run.cached_stage(spec, build).counters
    artifacts.show_progress(counters["steps"], counters["steps"])
    artifacts.show_curve(Curve(rows=counters["curve"]))
    run.describe("train", report.train(counters, str(run.outputs["train"].folder / MODEL)))
    if counters["heldout_loss"] >= counters["unigram_loss"]:
        warn("The model does no better than guessing by word frequency. Train for more steps, or on more text.")
