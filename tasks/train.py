"""Stage 4: pre-training on Ray Train."""

import json
import shlex
from pathlib import Path

from bert_core.events import Curve, listening, say, warn
from bert_core.manifest import Counters
from bert_core.settings import TrainSettings
from bert_core.store import Spec
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from corpus.shards import HELDOUT
from tasks import report
from tasks.artifacts import TrainingArtifacts
from tasks.run import Run, in_phase
from training.jobs import METRICS, MODEL, RISE, PhaseData, TrainJob, checkpoint_name, deciding_settings, schedules

VERSION = 1
FEW_HELDOUT_TOKENS = 3000
"""Their 450 targets leave the loss uncertain by more than 0.1."""


def train(run: Run) -> None:
    settings, phases = run.settings, range(len(run.settings.phases))
    samples, shards = ([run.outputs[in_phase(stage, phase)] for phase in phases] for stage in ("preprocess", "balance"))
    inputs = {TOKENIZER: samples[0].digest(f"{TOKENIZER}/")}
    for phase in phases:
        inputs[in_phase("shards", phase)] = shards[phase].digest()
        inputs[in_phase(HELDOUT, phase)] = samples[phase].digest(f"{HELDOUT}/")
    spec = Spec("train", VERSION, deciding_settings(settings, run.plan.start), inputs)
    artifacts, checkpoints = TrainingArtifacts(), run.store.checkpoints(spec.key)

    def build(folder: Path) -> Counters:
        job = TrainJob(
            settings=settings,
            workers=run.workers(),
            data=list(map(PhaseData.of, samples, shards)),
            tokenizer=samples[0].read_folder(TOKENIZER),
            token_counts=samples[-1].read_file(TOKEN_COUNTS),
            start=run.plan.start,
            checkpoints=checkpoints,
            folder=folder,
        )
        phase_settings = schedules(settings, job.data)
        say(f"Training for {', then '.join(map(_length, phase_settings, job.data))} on {job.workers}")
        artifacts.show_progress(0, sum(schedule.steps for schedule in phase_settings))
        with listening(artifacts):
            run.ray.call("training.launch:train_on_ray", job)
        return dict(json.loads((folder / METRICS).read_bytes()))

    counters = run.cached_stage(spec, build).counters
    artifacts.show_progress(counters["steps"], counters["steps"])
    artifacts.show_curve(Curve(rows=counters["curve"]))
    run.describe("train", report.train(counters, str(run.outputs["train"].folder / MODEL)))
    if (tokens := samples[-1].counters["heldout_tokens"]) < FEW_HELDOUT_TOKENS:
        warn(f"Only {tokens:,} tokens are held out, so that loss is rough. Raise corpus.heldout_fraction, or add text.")
    if counters["heldout_loss"] >= counters["unigram_loss"]:
        warn("The model does no better than guessing by word frequency. Train for more steps, or on more text.")
    if len(phases) == 1 and counters["heldout_loss"] > (first := counters["curve"][0]["heldout_loss"]):
        warn(f"The model is worse than at its start, when its held-out loss was {first:.3f}. Lower the learning rate.")
    if (best := counters.get("best_heldout_loss")) and counters["heldout_loss"] > RISE * best:
        folder = shlex.quote(str(checkpoints / checkpoint_name(counters["best_step"])))
        warn(f"The held-out loss was lower earlier, at {best:.3f}. For that model: bert-pipeline export {folder} DIR")


def _length(schedule: TrainSettings, data: PhaseData) -> str:
    return f"{schedule.steps:,} steps ({schedule.steps * schedule.batch_size / data.rows:,.3g} passes over the samples)"
