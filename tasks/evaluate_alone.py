"""The evaluation stage for any model, with the keys that it has in a whole run."""

from pathlib import Path

from bert_core.files import files_under, json_digest
from bert_core.hub import locate_model
from bert_core.manifest import Counters
from bert_core.settings import Settings
from bert_core.store import Spec
from bert_core.workspace import Workspace
from corpus.mrpc import MRPC
from corpus.mrpc_download import TASK_FILE, fetch_mrpc, public_origins, write_task
from tasks import report
from tasks.artifacts import publish_markdown
from tasks.chain import Chain
from tasks.cluster import Ray
from tasks.evaluate import write_scores
from tasks.handover import Handover
from tasks.plan import given_task
from tasks.specs import evaluation_spec
from training.jobs import Start


def evaluate_alone(model: str, settings: Settings, workspace: Workspace, ray: Ray) -> Counters:
    chain, store = Chain(workspace), workspace.store
    folder = chain.task("check", lambda: locate_model(model))
    task = chain.task("download", lambda: given_task(settings) or fetch_mrpc(store, public_origins()))
    given = Spec("task", 1, inputs={MRPC: json_digest(task.model_dump())})

    def keep_task(output: Path) -> Counters:
        write_task(task, output)
        return {}

    stored = store.build(given, keep_task)
    digests = store.digests_of(files_under(folder))
    digest = json_digest([(file.relative_to(folder).as_posix(), sha256) for file, sha256 in digests.items()])
    spec = evaluation_spec(settings.evaluate, digest, MRPC, stored.digest(TASK_FILE))

    def build(output: Path) -> Counters:
        handed = Handover(store, ray.is_apart).start(Start(folder=folder, digest=digest)).folder
        return write_scores(output, handed or folder, task, settings, ray)

    counters = chain.cached_task("evaluate", spec, lambda: store.build(spec, build)).counters
    publish_markdown("evaluate", report.evaluate(counters))
    return counters
