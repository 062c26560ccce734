"""What the user sees while a command works: progress bars and notices, and none of the libraries' noise."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from rich import progress
from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from bert_core.events import Event, Notice, Progress, listening

LINE_INTERVAL_SECONDS = 15


@contextmanager
def showing_progress(log: Path, *, has_bars: bool = True) -> Iterator[None]:
    """Draws events on standard error, and sends all other output of this process, even from C, to `log`."""
    with ExitStack() as stack:
        screen = stack.enter_context(os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace"))
        log_file = stack.enter_context(log.open("ab"))
        for descriptor in (1, 2):
            stack.enter_context(_redirected(descriptor, log_file.fileno()))
        display = Display(Console(file=screen, highlight=False, soft_wrap=True))
        if display.console.is_terminal and has_bars:
            stack.enter_context(display.bars)
        stack.enter_context(listening(display))
        yield


@contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[None]:
    stream = sys.stdout if descriptor == 1 else sys.stderr
    stream.flush()
    original = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        try:
            stream.flush()
        except OSError:  # the log's disk is full, and what was meant for the log must not reach the screen
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), descriptor)
            stream.flush()
        os.dup2(original, descriptor)
        os.close(original)


class Display:
    """Shows events: as bars on a terminal, and otherwise as a line every few seconds."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=16),
            _Figures(),
            console=console,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._printed_at = time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            prefix, style = ("Warning: ", "yellow") if event.warning else ("", "")
            self.console.print(Text(prefix + event.text, style))
        elif isinstance(event, Progress) and self.console.is_terminal:
            if event.label not in self._tasks:
                self._tasks[event.label] = self.bars.add_task(
                    event.label, completed=event.done, total=None, event=event
                )
            self.bars.update(self._tasks[event.label], completed=event.done, total=event.total, event=event)
        elif isinstance(event, Progress) and time.monotonic() - self._printed_at > LINE_INTERVAL_SECONDS:
            self._printed_at = time.monotonic()
            self.console.print(Text(str(event)))


class _Figures(progress.ProgressColumn):
    """The column that shows how much is done, how fast, and how long the rest will take."""

    def render(self, task: progress.Task) -> Text:
        event: Progress = task.fields["event"]
        figures = [event.amount]
        if event.detail:
            figures.append(event.detail)
        elif speed := task.finished_speed or task.speed:
            figures.append(f"{decimal(int(speed))}/s" if event.unit == "bytes" else f"{speed:,.1f}/s")
        if not task.finished and task.time_remaining is not None:
            figures.append(f"{timedelta(seconds=int(task.time_remaining))} left")
        return Text(", ".join(figures), no_wrap=True, overflow="ellipsis")
