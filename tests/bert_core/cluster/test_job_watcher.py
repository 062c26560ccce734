"""The two sides of a mailbox, without Ray: events, pauses, outages and stalls."""

import signal
from types import SimpleNamespace

import pytest

from bert_core import pause
from bert_core.cluster import job_watcher
from bert_core.cluster.job_watcher import LAST_CHECKPOINT_SECONDS, JobWatcher
from bert_core.cluster.mailbox import PAUSABLE, PAUSE, RESULT, STEPPING, Mailbox
from bert_core.cluster.parallel import map_parts
from bert_core.errors import Paused, Stalled, TransientError
from bert_core.events import say
from bert_core.files import write_text
from tests.support.commands import wait_until


@pytest.fixture(params=["disk", "s3"])
def mailbox(request, tmp_path):
    is_on_disk = request.param == "disk"
    return Mailbox(str(tmp_path / "job") if is_on_disk else f"s3://{request.getfixturevalue('bucket')}/job")


def test_a_jobs_events_arrive_once_and_its_results_come_back(mailbox, tmp_path, notices):
    write_text(tmp_path / "output/model/weights", "trained")
    with mailbox.connected():
        say("Working")
    notices.clear()
    assert (mailbox.relay_events(), mailbox.relay_events(), notices) == (True, False, ["Working"])
    mailbox.send_folder(tmp_path / "output")
    mailbox.receive_folder(tmp_path / "output")
    assert (tmp_path / "output/model/weights").read_text() == "trained"
    mailbox.put_value(RESULT, [1])
    assert mailbox.outcome(RESULT) == [1]
    mailbox.destroy()
    assert mailbox.get(RESULT) is None


def test_a_pause_reaches_the_running_part_and_the_next_one_does_not_begin(tmp_path):
    mailbox, begun = Mailbox(str(tmp_path)), []

    def work(part):
        begun.append(part)
        with pause.scope() as request:  # the flow's side
            request.set()
            JobWatcher(mailbox, lambda: False, None).watch()
        wait_until(pause.is_requested, 30)

    with pytest.raises(Paused):
        map_parts(work, [1, 2], "Working", "parts", pause_through=mailbox.url)
    assert (begun, mailbox.get(STEPPING), pause.is_requested()) == ([1], PAUSABLE, False)


def test_an_outage_is_told_once_and_outlasted_up_to_a_limit(tmp_path, notices, monkeypatch):
    def watch():
        answers = [False, None, None, True]

        def is_running():
            if (answer := answers.pop()) is None:
                raise TransientError("The cluster is away.")
            return answer

        JobWatcher(Mailbox(str(tmp_path)), is_running, None).watch()

    watch()
    assert notices == ["The cluster is away. The job goes on meanwhile."]
    monkeypatch.setattr(job_watcher, "OUTAGE_SECONDS", 0)
    with pytest.raises(TransientError, match="away"):
        watch()


def test_silence_is_a_stall_only_once_the_workers_have_their_data(tmp_path):
    mailbox, answers = Mailbox(str(tmp_path)), [False, True, True]
    JobWatcher(mailbox, answers.pop, 0.01).watch()
    mailbox.put(STEPPING)
    with pytest.raises(Stalled):
        JobWatcher(mailbox, lambda: True, 0.01).watch()


def test_a_stopped_run_waits_for_a_slow_checkpoint_through_a_second_signal(tmp_path, monkeypatch):
    mailbox, spared, clock = Mailbox(str(tmp_path)), [], [0]
    mailbox.put(STEPPING, PAUSABLE)

    def is_running():
        """A step of 30 s and a checkpoint of 60 s, with a SIGTERM every 10 s."""
        signal.raise_signal(signal.SIGTERM)
        clock[0] += 10
        return clock[0] < 90

    monkeypatch.setattr(
        "bert_core.cluster.job_watcher.time", SimpleNamespace(monotonic=lambda: clock[0], sleep=lambda _: None)
    )
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            JobWatcher(mailbox, is_running, None, spared.append).watch()
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert (clock, spared, mailbox.get(PAUSE)) == ([90], [LAST_CHECKPOINT_SECONDS], b"")
