from pathlib import Path

import pytest

from bert_core.backup.restore import restore
from bert_core.storage.record import RunRecord
from bert_core.workspace import HOME_VARIABLE, Workspace
from bert_pipeline.reports.saved_results import SavedResults


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path))
    return Workspace.current()


@pytest.fixture
def released(workspace):
    """Returns the record of a run that has no reports, and whose scores were stored without the answers."""
    restored = restore(workspace, str(Path(__file__).parents[2] / "fixtures/version-1/backup"))
    return RunRecord.read(workspace.runs / restored.run)


@pytest.fixture
def results(workspace, released):
    return SavedResults.of(released, workspace.store)
