"""`export` of models that are model folders already. Checkpoints are tested with the training that writes them."""

import stat

import pytest

from bert_core.errors import UserError
from bert_core.storage.record import RunRecord, RunStatus
from bert_core.storage.store import Spec
from bert_core.workspace import Workspace
from bert_pipeline.serving.export import export_model
from tests.support.runs import holding

FILES = {"config.json": b"{}", "model.safetensors": b"weights", "tokenizer.json": b"{}"}


@pytest.fixture
def trained(tmp_path, monkeypatch, usual_umask):
    """Returns the private model folder of the run `mine-12345678`, which the user named `mine`."""
    monkeypatch.setenv("BERT_PIPELINE_HOME", str(tmp_path / "home"))
    workspace, spec = Workspace.current(), Spec("train", 1)
    output = workspace.store.build(spec, holding({f"model/{name}": content for name, content in FILES.items()}))
    (output.folder / "model/model.safetensors").chmod(0o600)
    record = RunRecord(
        name="mine-12345678", alias="mine", request="", settings={}, pins={}, outputs={"train": spec.key}
    )
    record.status = RunStatus.FINISHED
    record.write(workspace.runs / record.name)
    return output.folder / "model"


@pytest.mark.parametrize("name", ["mine-12345678", "mine", None])
def test_a_run_or_a_folder_is_copied_so_that_other_accounts_can_read_it(trained, tmp_path, name):
    export_model(name or str(trained), served := tmp_path / "served", "huggingface")
    assert {file.name: file.read_bytes() for file in served.iterdir()} == FILES
    assert {stat.S_IMODE(file.stat().st_mode) for file in served.iterdir()} == {0o644}


def test_a_folder_without_weights_is_refused(trained, tmp_path):
    (trained / "model.safetensors").unlink()
    with pytest.raises(UserError, match="holds no weights"):
        export_model(str(trained), tmp_path / "served", "huggingface")
    assert not list(tmp_path.glob("served/*"))
