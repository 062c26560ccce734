"""The flow's side of a mailbox: it relays a job's events, and keeps watch until the job has ended."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_fixed

from bert_core import pause
from bert_core.cluster.mailbox import HEARTBEAT_SECONDS, PAUSABLE, PAUSE, REFUSAL, RESULT, STEPPING, Mailbox
from bert_core.errors import Paused, PipelineError, Stalled, TransientError
from bert_core.events import say, warn

OUTAGE_SECONDS = 600
"""S3 or the cluster's API may be away this long, so that a job of days does not use up its retries on hiccups."""
LAST_CHECKPOINT_SECONDS = 120
"""A run that is stopped waits at most this long for training to finish its step and save a checkpoint."""


class JobWatcher:
    """Relays a job's events, sends it heartbeats and requests to pause, and notices when it stalls."""

    def __init__(
        self,
        mailbox: Mailbox,
        is_running: Callable[[], bool],
        stall_seconds: float | None,
        extend_life: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """`extend_life` lets a job that would end with this process outlive it by the given number of seconds."""
        self.extend_life = extend_life
        self.mailbox = mailbox
        self.is_running = is_running
        self.stall_seconds = stall_seconds
        self._beaten_at = float("-inf")
        self._moved_at = time.monotonic()
        self._is_paused = False

    def watch(self) -> None:
        """Returns when the job has a result, or has ended without one."""
        retrying = Retrying(
            retry=retry_if_exception(_is_outage),
            stop=stop_after_delay(OUTAGE_SECONDS),
            wait=wait_fixed(self.mailbox.poll_seconds),
            before_sleep=self._note_outage,
            reraise=True,
        )
        try:
            while not retrying(self._poll):
                time.sleep(self.mailbox.poll_seconds)
        except BaseException as error:
            if not isinstance(error, Exception):  # Ctrl-C, SIGTERM or a cancel
                with suppress(PipelineError, OSError, RuntimeError):
                    self._wait_for_last_checkpoint()
            raise

    def _note_outage(self, state: RetryCallState) -> None:
        self._moved_at = time.monotonic()  # an outage does not count as a stall
        if state.attempt_number == 1 and state.outcome:
            warn(f"{state.outcome.exception()} The job goes on meanwhile.")

    def _poll(self) -> bool:
        """Exchanges messages with the job once, and returns whether it has ended."""
        mailbox = self.mailbox
        if time.monotonic() - self._beaten_at > HEARTBEAT_SECONDS:
            mailbox.beat()
            self._beaten_at = time.monotonic()
        if pause.is_requested() and not self._is_paused:
            mailbox.put(PAUSE)
            self._is_paused = True
        is_over = not self.is_running() or mailbox.get(RESULT) is not None
        if mailbox.relay_events():
            self._moved_at = time.monotonic()
        elif self.stall_seconds and not is_over and time.monotonic() - self._moved_at > self.stall_seconds:
            if mailbox.get(STEPPING) is not None:
                raise Stalled(f"Training has taken no step in {self.stall_seconds / 60:g} minutes, and was ended.")
            self._moved_at = time.monotonic()
        return is_over

    def _wait_for_last_checkpoint(self) -> None:
        if self.mailbox.get(STEPPING) != PAUSABLE:
            return
        with _ignoring_sigterm():  # only Ctrl-C cuts the wait short
            self.mailbox.put(PAUSE)
            self.extend_life(LAST_CHECKPOINT_SECONDS)  # Prefect's worker kills a cancelled flow after 30 s
            say("Saving a checkpoint before stopping")
            deadline = time.monotonic() + LAST_CHECKPOINT_SECONDS
            try:
                while time.monotonic() < deadline and self.is_running() and self.mailbox.get(RESULT) is None:
                    self.mailbox.outcome(REFUSAL)  # This raises if a worker has failed.
                    time.sleep(self.mailbox.poll_seconds)
                self.mailbox.outcome(RESULT)  # This raises Paused once the checkpoint is saved.
            except Paused as paused:
                say(str(paused))


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, TransientError) and not isinstance(error, Stalled)


@contextmanager
def _ignoring_sigterm() -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_IGN))
        yield
