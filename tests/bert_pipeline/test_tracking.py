import pytest

from bert_core import extras
from bert_core.errors import Paused, UserError
from bert_core.events import Scalars, emit
from bert_core.settings.options import resolve_settings
from bert_core.storage.record import RunRecord
from bert_core.workspace import Workspace
from bert_pipeline import tracking as tracking_module
from bert_pipeline.tracking import tracking
from bert_pipeline.tracking.services import check_service
from tests.support.commands import free_port, wait_until
from tests.support.prepared import train_job
from tests.support.results import run_result
from tests.support.trackers import OFFLINE, mlflow_server, wandb_attempts
from tests.support.training import CPU, interrupt


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name, value in (OFFLINE | {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CACHE", "CONFIG", "DATA")}).items():
        monkeypatch.setenv(name, value)


def tracked(settings, home, name="demo-12345678"):
    record = RunRecord(name=name, request="", settings=settings.model_dump(mode="json"), pins={})
    return tracking(record, settings, Workspace(home))


def runs_at(url):
    from mlflow import MlflowClient

    client = MlflowClient(url)
    runs = client.search_runs([client.get_experiment_by_name("bert-pipeline").experiment_id])
    return [
        (run, sorted(point.step for point in client.get_metric_history(run.info.run_id, "train/loss"))) for run in runs
    ]


@pytest.mark.slow
def test_a_resumed_training_continues_its_run_in_both_services(tmp_path, monkeypatch, notices):
    job = train_job(
        tmp_path, "train.steps=40", "train.checkpoint_every=20", "train.heldout_every=10", "track=[mlflow, wandb]"
    )
    with mlflow_server(tmp_path) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        with pytest.raises(Paused), tracked(job.settings, tmp_path):
            interrupt(job, 35)
            raise Paused
        assert [(run.info.status, steps) for run, steps in runs_at(url)] == [("KILLED", [10, 20, 30])]

        result = run_result(accuracy=0.7, model=job.folder / "model")
        with tracked(job.settings.model_copy(update={"note": "Resumed.", "until": "train"}), tmp_path) as listener:
            job.train(CPU)
            listener.note_result(result)
        ((run, steps),) = runs_at(url)
        assert (run.info.status, steps, run.data.params["train.steps"]) == ("FINISHED", [10, 20, 30, 40], "40")
        assert (run.data.metrics["rte/accuracy"], run.data.tags["model/rte"]) == (0.7, "/tuned/demo")

        with tracked(job.settings.model_copy(update={"track": ["mlflow"]}), tmp_path, "cached-1") as listener:
            listener.note_result(result)
        assert [steps for _, steps in runs_at(url)] == [[10, 20, 30, 40]] * 2

    first, second = wandb_attempts(tmp_path)
    assert (first["id"], second["id"], first["config"]["train.steps"]) == ("demo-12345678", "demo-12345678", 40)
    assert [[row["step"] for row in each["rows"] if "train/loss" in row] for each in (first, second)] == [
        [10, 20, 30],
        [30, 40],
    ]
    assert (second["summary"]["rte/accuracy"], second["summary"]["model"]) == (0.7, str(job.folder / "model"))
    assert not [notice for notice in notices if "cannot" in notice or "has not got" in notice]


@pytest.mark.slow
def test_a_server_that_is_away_fails_nothing_and_gets_what_it_missed(tmp_path, monkeypatch, notices):
    settings, port = resolve_settings(track="mlflow"), free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port}")
    monkeypatch.setattr(tracking_module, "RETRY_SECONDS", 1)
    with tracked(settings, tmp_path):
        emit(Scalars(step=10, values={"train/loss": 1}))
    assert ["the run goes on" in notices[0], "the same command sends the rest" in notices[1]] == [True, True]

    with tracked(settings, tmp_path):
        emit(Scalars(step=10, values={"train/loss": 1}))
        wait_until(lambda: len(notices) == 3)
        with mlflow_server(tmp_path, port) as url:
            wait_until(lambda: len(notices) == 4 and runs_at(url)[0][1] == [10], 60, every=0.5)
    assert "hunter2" not in " ".join(notices)


def test_a_service_that_could_never_work_is_refused_before_the_run(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(UserError, match="MLFLOW_TRACKING_URI"):
        check_service("mlflow")
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    with pytest.raises(UserError, match=r"pip install 'bert-pipeline\[wandb\]'"):
        check_service("wandb")
    with pytest.raises(UserError, match="'mlflow' or 'wandb'"):
        resolve_settings(track="neptune")
