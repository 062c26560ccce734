"""A model's scores as an output. A run, its baselines and the evaluation of any model all get them here."""

from pathlib import Path

from bert_core.cluster.jobs import Build
from bert_core.settings import Settings
from bert_core.storage.store import Output, Spec, Store, partial_of
from bert_pipeline.cluster import Ray, call_here_or_on_cluster
from bert_pipeline.handover import Handover
from corpus.labelled.glue_download import fetch_glue, public_origins
from corpus.labelled.task import Task
from training.jobs import KEPT_MODELS, EvaluateJob, Start

VERSION = 3
EVALUATE = "training.evaluation.finetune:evaluate"
IN_THE_TASKS = ("tasks", "text_columns", "label_column", "regression")
"""Settings that the tasks' digests stand for."""


def fetch_tasks(given: dict[str, Task | None], store: Store) -> list[Task]:
    return [task or fetch_glue(store, name, public_origins(name)) for name, task in given.items()]


def scores_spec(settings: Settings, model: str, tasks: dict[str, str]) -> Spec:
    """`model` is the model's digest, and `tasks` has the digest of each task's data."""
    given = settings.evaluate.keyed()
    keyed = {name: value for name, value in given.items() if name not in (*IN_THE_TASKS, "baselines")}
    if settings.train.precision == "fp32":
        keyed["precision"] = "fp32"
    return Spec("evaluate", VERSION, keyed, {"model": model} | {f"task {name}": data for name, data in tasks.items()})


def handed_over(model: Start, store: Store, ray: Ray) -> Path:
    folder = Handover(store, ray.shares_no_disk).start(model).folder
    assert folder
    return folder


def produce_scores(spec: Spec, model: Path, tasks: list[Task], settings: Settings, store: Store, ray: Ray) -> None:
    job = EvaluateJob(
        store=store,
        settings=settings.evaluate,
        model=model,
        tasks=tasks,
        folder=partial_of(store.folder(spec.kind, spec.key)),
        use_gpu=settings.train.device != "cpu",
        in_fp32=settings.train.precision == "fp32",
    )
    if len(tasks) * settings.evaluate.seeds > 1:
        ray.call(EVALUATE, job, Build(spec))
    else:
        call_here_or_on_cluster(ray, EVALUATE, job, Build(spec))


def kept_models(scores: Output) -> dict[str, str]:
    kept = [name for name in scores.counters if scores.entries(f"{KEPT_MODELS}/{name}/")]
    return {name: str(scores.read_folder(f"{KEPT_MODELS}/{name}")) for name in kept}
