"""Progress and notices. Working code emits them, and the terminal, Prefect and the log each listen.

Listeners are context-local, so two runs in one process do not hear each other. A thread that emits must be started
through `bert_core.processes.threads`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pydantic import BaseModel
from rich.filesize import decimal


class Progress(BaseModel):
    label: str
    done: int
    total: int | None
    unit: str
    detail: str = ""

    @property
    def amount(self) -> str:
        numbers = [self.done] if self.total is None else [self.done, self.total]
        if self.unit == "bytes":
            return "/".join(map(decimal, numbers))
        return "/".join(f"{number:,}" for number in numbers) + f" {self.unit}"

    def __str__(self) -> str:
        return f"{self.label}: {', '.join(filter(None, [self.amount, self.detail]))}"


class Notice(BaseModel):
    text: str
    warning: bool


class Curve(BaseModel):
    """Holds all rows of the table of losses up to the current step."""

    rows: list[dict[str, int | float | None]]


class Scalars(BaseModel):
    """Holds one point of each of some curves, under the names that trackers show."""

    step: int
    values: dict[str, float]


Event = Progress | Notice | Curve | Scalars
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)


def say(text: str) -> None:
    emit(Notice(text=text, warning=False))


def warn(text: str) -> None:
    emit(Notice(text=text, warning=True))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
