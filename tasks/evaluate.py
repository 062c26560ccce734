"""Stage 5: fine-tuning on MRPC."""

from pathlib import Path

from bert_core.events import warn
from bert_core.files import write_json
from bert_core.manifest import Counters
from bert_core.settings import Settings
from bert_core.store import Output
from corpus.mrpc import MRPC
from corpus.mrpc_download import read_task
from corpus.pair_tasks import PairTask, same_document_task
from corpus.preprocess import TOKENIZER
from corpus.shards import HELDOUT_DOCUMENTS
from tasks import report
from tasks.cluster import Ray, call_here_or_on_cluster
from tasks.run import Run
from training.jobs import MODEL, EvaluateJob


def evaluate(run: Run) -> None:
    if not (name := run.plan.task) or run.settings.train.mode == "finetune":  # that scores as it trains
        return
    counters = evaluate_model(run, run.outputs["train"]).counters
    run.describe("evaluate", report.evaluate(counters))
    if warning := report.one_answer_warning(name, counters[name]):
        warn(warning)


def evaluate_model(run: Run, trained: Output, name: str | None = None) -> Output:
    def build(folder: Path) -> Counters:
        if run.plan.task == MRPC:
            task = read_task(run.outputs["download"])
        else:
            samples = run.outputs["preprocess"]
            task = same_document_task(samples.read(f"{HELDOUT_DOCUMENTS}/"), samples.read_folder(TOKENIZER))
        return write_scores(folder, run.handover.folder(trained, MODEL), task, run.settings, run.ray)

    return run.cached_stage(run.specs.evaluate(trained), build, name=name)


def write_scores(folder: Path, model: Path, task: PairTask, settings: Settings, ray: Ray) -> Counters:
    job = EvaluateJob(settings=settings.evaluate, model=model, task=task, use_gpu=settings.train.device != "cpu")
    scores = {task.name: call_here_or_on_cluster(ray, "training.finetune:evaluate", job)}
    write_json(folder / "scores.json", scores)
    return scores
