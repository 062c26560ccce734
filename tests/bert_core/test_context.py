"""Listeners and requests to pause belong to one run, though several share a process."""

import os
import signal
import threading

from bert_core import pause
from bert_core.events import listening, say
from bert_core.processes.threads import ThreadPool, start_thread


def test_two_runs_in_two_threads_hear_and_pause_only_their_own_work():
    both_are_running = threading.Barrier(2, timeout=30)

    def run(name):
        heard = []
        with listening(heard.append), pause.scope() as request, ThreadPool(1) as pool:
            if name == "paused":
                request.set()
            both_are_running.wait()
            start_thread(say, f"{name}'s thread").join()
            pool.submit(say, f"{name}'s pool").result()
            both_are_running.wait()
            return [event.text for event in heard], pool.submit(pause.is_requested).result()

    with ThreadPool(2) as runs:
        paused, other = runs.map(run, ["paused", "other"])
    assert paused == (["paused's thread", "paused's pool"], True)
    assert other == (["other's thread", "other's pool"], False)


def test_a_signal_pauses_the_scopes_inside_its_own_and_nothing_after_it():
    handler = signal.getsignal(signal.SIGUSR1)
    try:
        with pause.on_signal(signal.SIGUSR1), pause.scope():
            assert not pause.is_requested()
            os.kill(os.getpid(), signal.SIGUSR1)
            assert pause.is_requested()
        assert not pause.is_requested()
    finally:
        signal.signal(signal.SIGUSR1, handler)
