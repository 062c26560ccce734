"""A finished run in a workspace, with a few bytes in place of each file."""

from bert_core.storage.record import RunRecord, RunStatus, checkpoint_name
from bert_core.storage.store import Spec, publish
from bert_core.workspace import Workspace


def holding(files, **counters):
    def build(folder):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return counters

    return build


def make_run(home, name="run1", weights=b"weights", backup=None, alias=None):
    workspace, spec = Workspace(home), Spec("train", 1, {"run": name})
    trained = workspace.store.build(
        spec, holding({"model/model.safetensors": weights, "tensorboard/events": b"curves"})
    )
    shards = workspace.store.build(Spec("balance", 1, {"run": name}), holding({"shard": b"rows"}))
    for step in (4, 5):
        build = holding({"model.safetensors": f"step {step}".encode()}, step=step)
        publish(workspace.store.checkpoints(spec.key) / checkpoint_name(step), Spec("checkpoint", 1), build)
    outputs, settings = (
        {"balance": shards.manifest.key, "train": spec.key},
        {"backup": {"url": backup}, "until": "backup"},
    )
    record = RunRecord(name=name, request="", settings=settings, pins={}, outputs=outputs, training=spec.key)
    record.status, record.alias = RunStatus.FINISHED, alias
    record.write(workspace.runs / name)
    (workspace.runs / name / "report.md").write_text("report")
    return workspace, trained
