"""Declares the commands that manage a workspace's runs. Each imports its module late, to keep `--help` quick."""

from typing import Annotated

import typer

from bert_cli.flags import Home, Json

Line = Annotated[str | None, typer.Argument(help="The line of models, if there are several.", metavar="NAME")]
LinesBackup = Annotated[str | None, typer.Option("--backup", help="Where its runs are backed up.", metavar="URL")]

commands = typer.Typer()


@commands.command()
def runs(home: Home = None, as_json: Json = False) -> None:
    """List the workspace's runs, with their states and scores."""
    from bert_cli.commands.runs.listing import list_runs

    list_runs(as_json)


@commands.command()
def compare(
    first: Annotated[str, typer.Argument(help="A run's name, or its folder.", metavar="A")],
    second: Annotated[str, typer.Argument(help="The run to compare it with.", metavar="B")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Show what differs between two runs, in settings, data, speed and scores."""
    from bert_cli.commands.runs.compare import compare_runs

    compare_runs(first, second, as_json)


@commands.command()
def history(name: Line = None, backup: LinesBackup = None, home: Home = None, as_json: Json = False) -> None:
    """List the nightly models: promoted, rejected, and which is the latest."""
    from bert_cli.commands.runs.history import show_history

    show_history(name, backup, as_json)


@commands.command()
def rollback(
    name: Line = None,
    to: Annotated[str | None, typer.Option(help="Any run in the history, even a rejected one.", metavar="RUN")] = None,
    backup: LinesBackup = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Point `latest` at the model that was promoted before it, here and in the backup."""
    from bert_cli.commands.runs.history import roll_back

    roll_back(name, to, backup, as_json)


@commands.command()
def restore(
    url: Annotated[str, typer.Argument(help="A run's backup, or what was given to --backup.", metavar="URL")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Bring a backed-up run into the workspace, verifying every byte."""
    from bert_cli.commands.runs.restore import restore_run

    restore_run(url, as_json)


@commands.command()
def gc(
    names: Annotated[
        list[str] | None, typer.Argument(help="Runs or folders to free although they are spared.", metavar="[NAME]...")
    ] = None,
    keep: Annotated[int, typer.Option(help="How many of the newest runs to keep.", min=0, metavar="N")] = 5,
    yes: Annotated[bool, typer.Option("--yes", help="Free it without asking.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Show, and then free, what no kept run needs. What is unfinished, kept or in no backup is spared unless named."""
    from bert_cli.commands.runs.gc import collect_garbage

    collect_garbage(names or [], keep, yes, as_json)
