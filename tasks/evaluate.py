"""Stage 5: fine-tuning on MRPC."""

from pathlib import Path

from bert_core.events import warn
from bert_core.files import write_json
from bert_core.manifest import Counters
from bert_core.store import Spec
from corpus.mrpc import MRPC
from corpus.mrpc_download import TASK_FILE, read_task
from corpus.pair_tasks import same_document_task
from corpus.preprocess import TOKENIZER
from corpus.shards import HELDOUT_DOCUMENTS
from tasks import report
from tasks.run import Run
from training.jobs import MODEL, EvaluateJob

VERSION = 1


def evaluate(run: Run) -> None:
    if not (name := run.plan.task) or run.settings.train.mode == "finetune":  # that scores as it trains
        return
    downloaded, samples, trained = run.outputs["download"], run.outputs["preprocess"], run.outputs["train"]
    data = downloaded.digest(TASK_FILE) if name == MRPC else samples.digest(f"{HELDOUT_DOCUMENTS}/")
    spec = Spec("evaluate", VERSION, run.settings.evaluate.keyed(), {"model": trained.digest(f"{MODEL}/"), name: data})

    def build(folder: Path) -> Counters:
        if name == MRPC:
            task = read_task(downloaded)
        else:
            task = same_document_task(samples.read(f"{HELDOUT_DOCUMENTS}/"), samples.read_folder(TOKENIZER))
        use_gpu = run.settings.train.device != "cpu"
        model = run.handover.folder(trained, MODEL)
        job = EvaluateJob(settings=run.settings.evaluate, model=model, task=task, use_gpu=use_gpu)
        if run.settings.ray_address:
            scores = run.ray.call("training.finetune:evaluate", job)
        else:
            from training import finetune  # a cached run imports no torch

            run.ray.close()  # nothing else needs it, and it would compete for the cores
            scores = finetune.evaluate(job)
        write_json(folder / "scores.json", {name: scores})
        return {name: scores}

    counters = run.cached_stage(spec, build).counters
    run.describe("evaluate", report.evaluate(counters))
    if warning := report.one_answer_warning(name, counters[name]):
        warn(warning)
