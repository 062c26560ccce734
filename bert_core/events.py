"""Progress and notices. Code that works emits them; the terminal, Prefect and the log each listen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, TypeAdapter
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

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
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


class EventFile:
    """Carries events from other processes: they `write`, and the flow's process calls `relay`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._relayed_bytes = 0

    def write(self, event: Event) -> None:
        with self.path.open("ab") as file:
            file.write(event.model_dump_json().encode() + b"\n")

    def relay(self) -> None:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._relayed_bytes)
            for line in file:
                if not line.endswith(b"\n"):  # still being written
                    return
                self._relayed_bytes += len(line)
                emit(_EVENT.validate_json(line))
