"""How many GPUs a run takes when it is not told: as many as its length keeps busy."""

from types import SimpleNamespace

from bert_core.hardware.devices import Workers
from bert_core.settings import name_of_task
from bert_core.storage.record import in_phase
from bert_pipeline.plan.training_plan import TrainingPlan
from corpus.labelled.task import read_task
from training.model import sizes

FLOPS_PER_GPU = 1e16
"""About a minute and a half of an A100. With less work, one more worker takes longer to start than it saves."""


def worth_starting(available: Workers, plan: TrainingPlan) -> Workers:
    """A run that names its workers, is elastic or is sharded keeps them all."""
    train = plan.settings.train
    if available.device == "cpu" or train.workers or train.min_workers or train.zero_stage:
        return available
    flops = 6 * _weights(plan) * _tokens(plan)
    return available._replace(number=max(1, min(available.number, int(flops / FLOPS_PER_GPU))))


def _weights(plan: TrainingPlan) -> float:
    if folder := plan.start.folder:  # the families name their sizes differently, and the files' size is near enough
        files = list(folder.glob("*.safetensors")) or folder.glob("*.bin")
        return sum(file.stat().st_size for file in files) / 4
    settings = plan.settings
    config = sizes.config_of(settings.model) | {"vocab_size": settings.tokenizer.vocab_size} | (plan.start.config or {})
    return sizes.weights_at_work(SimpleNamespace(**config), settings.train.mask_rate)


def _tokens(plan: TrainingPlan) -> float:
    """All that training will see. A task's rows are taken to fill the length of a sample."""
    settings = plan.settings
    if settings.train.mode == "finetune":
        rows = len(read_task(plan.outputs["download"], name_of_task(settings.evaluate.tasks[0])).train)
        data = [{"rows": rows, "tokens": rows * settings.samples.length}]
    else:
        data = [plan.outputs[in_phase("balance", phase)].counters for phase in range(len(settings.phases))]
    total = 0.0
    for phase, each in zip(settings.phases, data, strict=False):
        schedule = phase.train.in_steps(each["rows"], each["tokens"])
        total += schedule.steps * schedule.batch_size * each["tokens"] / each["rows"]
    return total
