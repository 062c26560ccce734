import json
import tarfile
from pathlib import Path

from bert_core.settings import Settings
from bert_core.storage.record import RunRecord
from bert_pipeline.reports.run_reports import write_reports
from bert_pipeline.results import StageSummary


def test_reports_name_the_inputs_keep_earlier_times_and_are_not_rewritten_by_a_cached_run(workspace, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "fixtures/release-1/workspace.tar.xz") as tar:
        tar.extractall(tmp_path / "released", filter="data")
    for name in ("runs", "store"):
        (tmp_path / "released/home" / name).replace(tmp_path / name)
    (folder,) = workspace.runs.glob("finished-*")
    record, stored = RunRecord.read(folder), json.loads((folder / "results.json").read_text())
    kinds = {"download": "download", "trained": "train", "scores": "evaluate"}
    outputs = {name: workspace.store.get(kind, record.outputs[kind]) for name, kind in kinds.items()}
    outputs["samples"] = workspace.store.get("preprocess", record.outputs["preprocess-phase2"])

    def write(**stages):
        settings, others = (
            Settings.model_validate(record.settings),
            {"start_digest": None, "baselines": {}, "gate": None},
        )
        return write_reports(folder, record, settings, workspace.store, stages=stages, **outputs, **others)

    (card := outputs["trained"].folder / "model/README.md").unlink()
    results = write(balance=StageSummary(seconds=77), backup=StageSummary(skipped=True))
    assert (results.inputs, results.seconds) == (stored["inputs"], stored["seconds"] | {"balance": 77})
    assert (folder / "model-card.md").read_text() == card.read_text()
    assert "77 s" in (folder / "report.html").read_text()

    (folder / "report.html").write_text("untouched")
    assert write(balance=StageSummary(cached=True, seconds=1)) == results
    assert (folder / "report.html").read_text() == "untouched"
