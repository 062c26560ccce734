"""What the tasks do about faults, tried without a Prefect server."""

import importlib
import tarfile
from pathlib import Path

import pytest

import tasks
from bert_core.errors import TransientError, UserError, WorkersFailed
from bert_core.events import Progress, emit
from bert_core.settings.options import RunOptions
from bert_core.storage.store import Output
from bert_pipeline.plan.night_plan import plan_night
from bert_pipeline.plan.plan import make_plan
from bert_pipeline.plan.request import Request
from bert_pipeline.session import open_session
from tasks.runtime.stage import RETRY_DELAYS
from tests.support.released import write_documents

ARCHIVE = Path(__file__).parents[1] / "fixtures/release-1/workspace.tar.xz"


@pytest.fixture
def train_through(monkeypatch):
    """Trains in attempts that each reach the given step and then fail, and returns the delays between them."""
    train, delays = importlib.import_module("tasks.train"), []
    monkeypatch.setattr(train.time, "sleep", delays.append)

    def train_through(steps, failure=TransientError):
        def attempt():
            if steps:
                emit(Progress(label="Training", done=steps.pop(0), total=100, unit="steps"))
                raise failure("A node is gone.")

        train._retry_while_it_advances(attempt)
        return delays

    return train_through


def test_training_that_gets_further_has_all_its_retries_again(train_through):
    assert train_through([10, 0, 0, 0, 20, 0, 20, 0]) == RETRY_DELAYS * 2


@pytest.mark.parametrize(
    ("steps", "failure"), [([0], TransientError), ([10] * 5, TransientError), ([10, 10], WorkersFailed)]
)
def test_training_that_gets_no_further_fails(train_through, steps, failure):
    with pytest.raises(failure):
        train_through(steps, failure)


def test_a_promotion_that_is_retried_is_recorded_and_announced_once(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)
    write_documents(Path("nights/3.jsonl"), seed=4)
    given = {"task": "labelled.csv", "nightly": "continue", "backup": "backup", "set": "train.output_dir=out"}
    request = Request.of(RunOptions("nightly.yaml", "nights", home="home", **given))
    plan = plan_night(make_plan(request), request.workspace)
    before = plan.night.line.history
    attempt = before.latest.model_copy(update={"fingerprint": plan.night.fingerprint})

    events, faults, read = [], [TransientError("S3 is away.")], Output.read

    def read_after_a_fault(output, prefix=""):
        if output.manifest.kind == "train" and not prefix and faults:
            raise faults.pop()
        return read(output, prefix)

    monkeypatch.setattr(Output, "read", read_after_a_fault)
    monkeypatch.setattr("tasks.nightly.stop_if_withdrawn", lambda: None)
    monkeypatch.setattr("tasks.nightly.emit_event", lambda name, *args, **kwargs: events.append(name))
    with open_session(request.settings, request.workspace):
        with pytest.raises(TransientError):
            tasks.promote.fn(attempt, None, plan)
        tasks.promote.fn(attempt, None, plan)
    assert (len(plan.night.line.history.since(before)), events) == (1, ["bert-pipeline.model.promoted"])
    assert Path("out/model/config.json").exists()


def test_a_session_outside_a_flow_is_refused(tmp_path):
    with pytest.raises(UserError, match="@flow"), tasks.session(RunOptions(home=tmp_path)):
        pass
