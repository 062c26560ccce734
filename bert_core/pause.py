"""Requests to stop a run at a point from which nothing is lost, as before a scheduler's time limit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_requests: ContextVar[tuple[threading.Event, ...]] = ContextVar("pause_requests", default=())


def is_requested() -> bool:
    return any(request.is_set() for request in _requests.get())


@contextmanager
def scope() -> Iterator[threading.Event]:
    """Yields an event that any thread can set to pause the work inside the block, and no other work."""
    request = threading.Event()
    token = _requests.set((*_requests.get(), request))
    try:
        yield request
    finally:
        _requests.reset(token)


@contextmanager
def on_signal(number: signal.Signals) -> Iterator[None]:
    """Makes a signal pause the work inside the block. A signal that comes after the block is ignored."""
    with scope() as request:
        signal.signal(number, lambda number, frame: request.set())
        yield
