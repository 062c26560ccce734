import shutil

import pytest

from bert_core.errors import UserError
from bert_core.files import locked
from bert_core.storage.record import RunRecord, RunStatus, find_run, newest_first, require_run
from bert_core.storage.recorder import RunRecorder, check_alias


def planned(name="run1", until="backup", request="request", **fields):
    return RunRecord(name=name, request=request, settings={"until": until}, pins={}, **fields)


def trained(runs, name="run1", **fields):
    recorder = RunRecorder.begin(runs, planned(name, **fields))
    recorder.note_training("checkpoints")
    recorder.note_output("train", "model")
    recorder.finish()


def statuses(runs):
    return {record.name: record.status for _, record in newest_first(runs)}


@pytest.mark.parametrize(("until", "status"), [("backup", RunStatus.FINISHED), ("balance", RunStatus.STOPPED)])
def test_a_run_is_unfinished_until_it_ends(tmp_path, until, status):
    recorder = RunRecorder.begin(tmp_path, planned(until=until))
    recorder.note_output("download", "key")
    assert statuses(tmp_path) == {"run1": RunStatus.UNFINISHED}
    recorder.finish()
    assert RunRecord.read(recorder.folder) == planned(until=until, status=status, outputs={"download": "key"})


def test_going_over_the_first_stages_again_cuts_nothing_back(tmp_path):
    trained(tmp_path, alias="mine", extends="base")
    before = RunRecord.read(tmp_path / "run1")
    recorder = RunRecorder.begin(tmp_path, planned(until="download"))
    assert (recorder.is_revisit, RunRecord.read(recorder.folder)) == (True, before)
    recorder.finish()
    assert RunRecord.read(recorder.folder) == before
    assert not RunRecorder.begin(tmp_path, planned()).is_revisit


def test_finishing_releases_the_idle_runs_of_the_same_request_and_keeps_their_order(tmp_path):
    for name, request in [("broken", "request"), ("running", "request"), ("other", "another")]:
        RunRecorder.begin(tmp_path, planned(name, request=request))
    times = [file.stat().st_mtime_ns for file in sorted(tmp_path.glob("*/run.json"))]
    with locked(tmp_path / "running"), locked(tmp_path / "youngest"):
        trained(tmp_path, "youngest")
    assert statuses(tmp_path) == {
        "youngest": RunStatus.FINISHED,
        "other": RunStatus.UNFINISHED,
        "running": RunStatus.UNFINISHED,
        "broken": RunStatus.ABANDONED,
    }
    assert [file.stat().st_mtime_ns for file in sorted(tmp_path.glob("*/run.json"))][:-1] == times


def test_a_run_that_never_began_changes_no_record(tmp_path):
    RunRecorder(tmp_path, planned()).release_pins()
    assert statuses(tmp_path) == {}
    trained(tmp_path)
    RunRecorder(tmp_path, planned()).release_pins()
    assert RunRecord.read(tmp_path / "run1").outputs == {"train": "model"}


def test_a_record_that_was_read_earlier_does_not_undo_a_new_status_or_name(tmp_path):
    stale = RunRecorder.begin(tmp_path, planned()).record.model_copy(deep=True)
    trained(tmp_path, alias="mine")
    RunRecorder(tmp_path, stale).note_output("train", "model")
    assert require_run(tmp_path, "mine").status == RunStatus.FINISHED


def test_a_run_answers_to_both_names_until_it_is_given_another(tmp_path, notices):
    trained(tmp_path, alias="Legal_v1.2")
    trained(tmp_path)
    assert (require_run(tmp_path, "Legal_v1.2"), notices) == (require_run(tmp_path, "run1"), [])
    trained(tmp_path, alias="second")
    assert (require_run(tmp_path, "second").name, "was named Legal_v1.2" in notices[0]) == ("run1", True)
    with pytest.raises(UserError, match="There is no run Legal_v1"):
        require_run(tmp_path, "Legal_v1.2")


@pytest.mark.parametrize(
    "alias", ["", "a b", "org/model", "-x", "..", "line@latest", "x" * 65, "demo-3fbcc10c", "a\n", "start"]
)
def test_a_name_that_could_be_misread_is_refused(tmp_path, alias):
    with pytest.raises(UserError, match="--name cannot be"):
        check_alias(tmp_path, alias)


def test_a_name_passes_on_only_from_an_idle_run_that_has_no_model(tmp_path, notices):
    RunRecorder.begin(tmp_path, planned("failed", alias="mine"))
    with locked(tmp_path / "failed"), pytest.raises(UserError, match="belongs to the run failed"):
        RunRecorder.begin(tmp_path, planned("corrected", alias="mine"))
    trained(tmp_path, "corrected", alias="mine")
    assert (require_run(tmp_path, "failed").alias, "passes to this run from failed" in notices[0]) == (None, True)
    with pytest.raises(UserError, match="belongs to the run corrected"):
        RunRecorder.begin(tmp_path, planned("third", alias="mine"))
    assert (require_run(tmp_path, "mine").name, find_run(tmp_path, "third")) == ("corrected", None)


def test_a_name_that_two_runs_have_after_a_copy_is_not_guessed_at(tmp_path):
    for name in ("here", "there"):
        trained(tmp_path / name, name, alias="mine")
    shutil.copytree(tmp_path / "there/there", tmp_path / "here/there")
    with pytest.raises(UserError, match="Several runs are named mine"):
        find_run(tmp_path / "here", "mine")
