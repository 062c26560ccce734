"""What MLflow and W&B are sent. Both find a run by its name, so it is continued after a resume, on any machine."""

import os
import re
import time
from abc import ABC, abstractmethod
from functools import cache
from typing import Any, Literal, NamedTuple

from bert_core.errors import UserError
from bert_core.events import Scalars
from bert_core.extras import require_extra
from bert_core.storage.record import RunRecord
from bert_core.workspace import Workspace

PROJECT = "bert-pipeline"
"""Runs go into this experiment or project, unless the service's own variable names another."""
RUN_TAG = "bert_pipeline.run"
LONGEST_VALUE = 500


class Ending(NamedTuple):
    status: Literal["finished", "stopped", "failed"]
    scores: dict[str, float]
    notes: dict[str, str]
    """These are the verdict, and the places of the models, the report and the backup."""


class Service(ABC):
    """Opens a run, or finds it again, and sends its settings."""

    place: str
    """This says where the run is to be found, in words such as "at URL"."""

    @abstractmethod
    def __init__(self, record: RunRecord, workspace: Workspace) -> None: ...

    @abstractmethod
    def send(self, points: list[Scalars]) -> None: ...

    @abstractmethod
    def end(self, ending: Ending) -> None: ...


class Mlflow(Service):
    def __init__(self, record: RunRecord, workspace: Workspace) -> None:
        # The sender tries again by itself, and MLflow's own retries would hide a fault for minutes.
        for name, value in {
            "DISABLE_TELEMETRY": "true",
            "HTTP_REQUEST_MAX_RETRIES": "1",
            "SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        }.items():
            os.environ.setdefault(f"MLFLOW_{name}", value)
        from mlflow import MlflowClient, entities

        self._entities, self._client = entities, MlflowClient()
        experiment, client = self._experiment(), self._client
        earlier = client.search_runs([experiment], f"tags.`{RUN_TAG}` = '{record.name}'", max_results=1)
        run = earlier[0] if earlier else client.create_run(experiment, tags={RUN_TAG: record.name})
        self._id = run.info.run_id
        client.update_run(self._id, "RUNNING", record.alias or record.name)
        # MLflow refuses to change a parameter, so one that differs after a resume keeps its first value.
        settings = {name: value for name, value in record.flat_settings.items() if name not in run.data.params}
        given = [
            entities.Param(name, str(value)[:LONGEST_VALUE]) for name, value in settings.items() if value is not None
        ]
        client.log_batch(self._id, params=given)
        self._known_steps = cache(lambda name: {each.step for each in client.get_metric_history(self._id, name)})
        self.place = f"as {self._id}, at {without_logins(client.tracking_uri)}"

    def send(self, points: list[Scalars]) -> None:
        """Leaves out the steps that an earlier attempt has sent."""
        values = [(name, value, point.step) for point in points for name, value in point.values.items()]
        self._log([(name, value, step) for name, value, step in values if step not in self._known_steps(name)])

    def end(self, ending: Ending) -> None:
        self._log([(name, value, 0) for name, value in ending.scores.items()])
        tags = [self._entities.RunTag(_mlflow_name(name), text[:5000]) for name, text in ending.notes.items()]
        self._client.log_batch(self._id, tags=tags)
        self._client.set_terminated(self._id, "KILLED" if ending.status == "stopped" else ending.status.upper())

    def _experiment(self) -> str:
        if identifier := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return identifier
        found = self._client.get_experiment_by_name(name := os.environ.get("MLFLOW_EXPERIMENT_NAME") or PROJECT)
        return str(found.experiment_id if found else self._client.create_experiment(name))

    def _log(self, values: list[tuple[str, float, int]]) -> None:
        now = int(1000 * time.time())
        metrics = [self._entities.Metric(_mlflow_name(name), value, now, step) for name, value, step in values]
        self._client.log_batch(self._id, metrics=metrics)


class WeightsAndBiases(Service):
    def __init__(self, record: RunRecord, workspace: Workspace) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        # The console's output may quote the user's text, so it is not sent, and neither is the code or the command.
        private = wandb.Settings(
            console="off", silent=True, disable_git=True, save_code=False, x_disable_meta=True, login_timeout=1
        )
        self._run: Any = wandb.init(
            id=record.name,
            name=record.alias or record.name,
            project=os.environ.get("WANDB_PROJECT") or PROJECT,
            dir=os.environ.get("WANDB_DIR") or workspace.home,
            config={name: value for name, value in record.flat_settings.items() if value is not None},
            allow_val_change=True,
            resume="allow",
            reinit="create_new",
            settings=private,
        )
        # W&B's own step may only rise, and a resumed run repeats the steps since its checkpoint.
        self._run.define_metric("*", step_metric="step")
        self.place = f"offline, in {self._run.settings.sync_dir}" if self._run.offline else f"at {self._run.url}"

    def send(self, points: list[Scalars]) -> None:
        for point in points:
            self._run.log({"step": point.step, **point.values})

    def end(self, ending: Ending) -> None:
        self._run.summary.update({**ending.scores, **ending.notes})
        self._run.finish(exit_code=int(ending.status != "finished"))


SERVICES: dict[str, type[Service]] = {"mlflow": Mlflow, "wandb": WeightsAndBiases}


def check_service(name: str) -> None:
    """Refuses, before any work is done, a service that could never be written to. It makes no connection."""
    require_extra(name, f"--track {name}")
    if name == "mlflow" and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise UserError("--track mlflow needs your server's address in MLFLOW_TRACKING_URI, where the flow runs.")


def without_logins(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def _mlflow_name(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)
