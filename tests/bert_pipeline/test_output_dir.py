from bert_core.files import files_under
from bert_pipeline.output_dir import copy_to_output_dir
from tests.support.runs import make_run


def test_a_rerun_sets_an_edited_copy_aside_and_says_nothing_of_an_untouched_one(tmp_path, notices):
    workspace, trained = make_run(tmp_path / "home")
    for _ in range(2):
        copy_to_output_dir(trained, str(tmp_path / "out"), workspace)
    assert notices == []
    (weights := tmp_path / "out/model/model.safetensors").write_text("edited")
    copy_to_output_dir(trained, str(tmp_path / "out"), workspace)
    assert [file.read_text() for file in (weights, *files_under(workspace.home / "set-aside"))] == ["weights", "edited"]
