"""Progress and notices. Code that works emits them; the terminal, Prefect and the log each listen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
    """The loss table so far."""

    rows: list[dict[str, int | float | None]]


Event = Progress | Notice | Curve
Listener = Callable[[Event], None]

_listeners: list[Listener] = []


def emit(event: Event) -> None:
    for listener in tuple(_listeners):
        listener(event)


def say(text: str) -> None:
    emit(Notice(text=text, warning=False))


def warn(text: str) -> None:
    emit(Notice(text=text, warning=True))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
