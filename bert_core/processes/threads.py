"""Threads that carry their creator's context variables, so that the right run hears their events."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

Result = TypeVar("Result")


class ThreadPool(ThreadPoolExecutor):
    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return super().submit(copy_context().run, function, *args, **kwargs)


def start_thread(function: Callable[..., object], *args: Any) -> threading.Thread:
    """Starts a daemon thread."""
    thread = threading.Thread(target=copy_context().run, args=[function, *args], daemon=True)
    thread.start()
    return thread
