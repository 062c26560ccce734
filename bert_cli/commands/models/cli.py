"""Declares `bert-pipeline evaluate`, `export` and `fill-mask`. Each imports its module late, to keep `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer

from bert_cli.flags import Home, Json, with_flags
from bert_core.settings.options import EvaluationOptions

commands = typer.Typer()


@commands.command()
@with_flags(EvaluationOptions, without=["recipe", "ray_address"], argument="model")
def evaluate(options: EvaluationOptions, as_json: bool) -> None:
    """Fine-tune a model on MRPC, another GLUE task or your own, and report its dev scores."""
    from bert_cli.commands.models.evaluate import print_scores

    print_scores(options, as_json)


@commands.command()
def fill_mask(
    model: Annotated[str, typer.Argument(help="A run's name, a folder or a Hub name.", metavar="MODEL")],
    text: Annotated[str, typer.Argument(help="With [MASK] for each word to guess.", metavar="TEXT")],
    top: Annotated[int, typer.Option(help="How many guesses.", min=1, max=100, metavar="N")] = 5,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Try a model: its guesses for the hidden words of a text."""
    from bert_cli.commands.models.fill_mask import print_guesses

    print_guesses(model, text, top, as_json)


@commands.command()
def export(
    model: Annotated[
        str, typer.Argument(help="A run's name, a step-… folder, a model or a Hub name.", metavar="MODEL")
    ],
    target: Annotated[Path, typer.Argument(help="A new or empty folder.", metavar="DIR")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write a model, or any kept checkpoint, into a plain Hugging Face folder."""
    from bert_cli.commands.models.export import export_model

    export_model(model, target.expanduser().absolute(), as_json)
