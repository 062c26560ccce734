"""The entry point of `bert-pipeline`. It gathers the commands, and prints a failure as one message."""

import gc
import signal
import sys
from typing import Annotated

import typer

from bert_cli.commands.data import cli as data
from bert_cli.commands.models import cli as models
from bert_cli.commands.pipeline import cli as pipeline
from bert_cli.commands.runs import cli as runs
from bert_cli.flags import Home
from bert_core.errors import Paused, explained

app = typer.Typer(
    help="Turns raw text into a trained, evaluated and backed-up BERT.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (pipeline, runs, models, data):
    app.add_typer(group.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(version("bert-pipeline"))
        raise typer.Exit


@app.callback()
def options_before_the_command(
    home: Home = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        # An exception lets each `with` block stop what it started.
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    try:
        app()
    except Exception as error:
        if not (failure := explained(error)):
            raise
        print(failure if isinstance(failure, Paused) else f"Error: {failure}", file=sys.stderr)
        sys.exit(failure.exit_status)
    finally:
        gc.freeze()  # otherwise Python spends seconds at exit searching torch's and Prefect's objects for garbage
