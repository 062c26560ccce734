"""Sends a run to MLflow or W&B. A thread does all the talking, so that no service can fail or slow a run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bert_core.errors import Paused
from bert_core.events import Event, Scalars, listening, say, warn
from bert_core.files import files_under
from bert_core.processes.threads import start_thread
from bert_core.settings import Settings, name_of_model
from bert_core.storage.record import RunRecord
from bert_core.workspace import Workspace
from bert_pipeline.reports.curves import read_scalars
from bert_pipeline.results import RunResult
from bert_pipeline.tracking.services import SERVICES, Ending, Service, without_logins
from training.jobs import TENSORBOARD

SEND_EVERY_SECONDS, RETRY_SECONDS, LAST_TRY_SECONDS = 5, 60, 60


class Tracking:
    """Listens to a run's events, and passes its curves on to each service."""

    def __init__(self, senders: list["Sender"]) -> None:
        self._senders = senders
        self._has_heard_training = False
        self.ending = Ending("finished", {}, {})

    def __call__(self, event: Event) -> None:
        if isinstance(event, Scalars):
            self._has_heard_training = True
            for sender in self._senders:
                sender.add(event)

    def note_result(self, result: RunResult) -> None:
        """If training was found done, its curves are read from its TensorBoard files."""
        self.ending = Ending("finished", _scores_of(result), _places_of(result))
        if self._senders and result.model and not self._has_heard_training:
            for point in _stored_curves(result.model.with_name(TENSORBOARD)):
                self(point)


@contextmanager
def tracking(record: RunRecord, settings: Settings, workspace: Workspace) -> Iterator[Tracking]:
    """Opens the run in each service that the settings name, or continues it there, and ends it with the block."""
    senders = [Sender(name, partial(SERVICES[name], record, workspace)) for name in dict.fromkeys(settings.track)]
    tracked = Tracking(senders)
    try:
        with listening(tracked):
            yield tracked
    except BaseException as error:
        is_stopped = isinstance(error, Paused) or not isinstance(error, Exception)
        tracked.ending = Ending("stopped" if is_stopped else "failed", {}, {})
        raise
    finally:
        for sender in senders:
            sender.end(tracked.ending)


class Sender:
    """Keeps what a service has not taken yet, and tries again until the run ends."""

    def __init__(self, name: str, connect: Callable[[], Service]) -> None:
        self._name, self._connect = name, connect
        self._service: Service | None = None
        self._points: list[Scalars] = []
        self._ending: Ending | None = None
        self._is_over, self._is_delivered, self._has_warned = threading.Event(), False, False
        self._thread = start_thread(self._keep_sending)

    def add(self, point: Scalars) -> None:
        self._points.append(point)

    def end(self, ending: Ending) -> None:
        self._ending = ending
        self._is_over.set()
        self._thread.join(LAST_TRY_SECONDS)
        if not self._is_delivered:
            warn(f"{self._name} has not got all of this run. Once it works, the same command sends the rest.")

    def _keep_sending(self) -> None:
        while not self._is_over.wait(SEND_EVERY_SECONDS if self._try_sending() else RETRY_SECONDS):
            pass
        self._is_delivered = self._try_sending(self._ending)

    def _try_sending(self, ending: Ending | None = None) -> bool:
        try:
            if not self._service:
                self._service = self._connect()
                say(f"{self._name} tracks this run {self._service.place}")
            if points := self._points[:]:
                self._service.send(points)
                del self._points[: len(points)]
            if ending:
                self._service.end(ending)
        except Exception as error:
            if not self._has_warned:
                cause = without_logins(" ".join(str(error).split()))[:300]
                warn(f"{self._name} cannot be written to, and the run goes on: {cause}")
            self._has_warned = True
            return False
        return True


def _scores_of(result: RunResult) -> dict[str, float]:
    """Names each score as in `reviews/accuracy`, `reviews/test/accuracy` or `reviews/bag_of_words/accuracy`."""
    scores = {} if result.heldout_loss is None else {"heldout_loss": result.heldout_loss}
    baselines = result.evaluation.baselines if result.evaluation else {}
    for task, on_dev in result.tasks.items():
        for split, ours in on_dev.splits.items():
            prefix = task if split == "dev" else f"{task}/{split}"
            rivals = {"floor": ours.floor, "bag_of_words": ours.bag_of_words, "bm25": ours.bm25}
            rivals |= {
                f"baseline {name_of_model(name)}": each[task].splits[split].metrics for name, each in baselines.items()
            }
            by_prefix = {prefix: ours.metrics} | {f"{prefix}/{name}": each for name, each in rivals.items() if each}
            scores |= {f"{at}/{metric}": value for at, each in by_prefix.items() for metric, value in each.items()}
    return scores


def _places_of(result: RunResult) -> dict[str, str]:
    places = {"verdict": result.verdict, "model": result.model, "report": result.report_html, "backup": result.backup}
    places |= {f"model/{task}": folder for task, folder in result.fine_tuned.items()}
    return {name: str(place) for name, place in places.items() if place}


def _stored_curves(folder: Path) -> list[Scalars]:
    curves = read_scalars(files_under(folder))
    steps = sorted({step for points in curves.values() for step in points})
    return [
        Scalars(step=step, values={name: points[step] for name, points in curves.items() if step in points})
        for step in steps
    ]
