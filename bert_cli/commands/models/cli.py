"""Declares the commands that work on a finished model. Each imports its module late, to keep `--help` quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from bert_cli.flags import Home, Json, with_flags
from bert_core.settings.options import MODEL_HELP, EvaluationOptions

commands = typer.Typer()

Model = Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")]


@commands.command()
@with_flags(EvaluationOptions, without=["recipe", "ray_address"], argument="model")
def evaluate(options: EvaluationOptions, as_json: bool) -> None:
    """Fine-tune a model on MRPC, another GLUE task or your own, and report its dev scores."""
    from bert_cli.commands.models.evaluate import print_scores

    print_scores(options, as_json)


@commands.command()
def fill_mask(
    model: Model,
    text: Annotated[str, typer.Argument(help="With [MASK] for each word to guess.", metavar="TEXT")],
    top: Annotated[int, typer.Option(help="How many guesses.", min=1, max=100, metavar="N")] = 5,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Try a model: its guesses for the hidden words of a text."""
    from bert_cli.commands.models.fill_mask import print_guesses

    print_guesses(model, text, top, as_json)


@commands.command()
def predict(
    model: Model,
    file: Annotated[
        Path, typer.Argument(help="CSV, TSV, JSON, Parquet, CoNLL, or a text on each line.", metavar="FILE")
    ],
    output: Annotated[
        Path | None,
        typer.Option(help="A .jsonl, .csv, .tsv or .parquet file. Without it, JSON Lines are printed.", metavar="FILE"),
    ] = None,
    text_column: Annotated[
        list[str] | None,
        typer.Option(help="The column of the text, if that is not plain. Twice for pairs.", metavar="NAME"),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The file's encoding, if it is not recognised.", metavar="NAME")
    ] = None,
    home: Home = None,
) -> None:
    """Label or embed each row of a file, and keep its columns."""
    from bert_cli.commands.models.predict import write_predictions

    write_predictions(model, file, output, text_column or [], encoding)


@commands.command()
def export(
    model: Model,
    target: Annotated[Path, typer.Argument(help="A new or empty folder.", metavar="DIR")],
    format: Annotated[
        Literal["huggingface", "onnx", "onnx-int8"], typer.Option(help="ONNX is checked and scored against its source.")
    ] = "huggingface",
    task: Annotated[
        str | None,
        typer.Option(help="The task to score an ONNX export on. Without it, the model's own.", metavar="PATH"),
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write a model, or a checkpoint's step-… folder, into a folder to serve from."""
    from bert_cli.commands.models.export import print_export

    print_export(model, target.expanduser().absolute(), format, task, as_json)


@commands.command()
def push(
    model: Model,
    repository: Annotated[str, typer.Argument(help="OWNER/NAME on the Hub. It is made if need be.", metavar="REPO")],
    public: Annotated[bool, typer.Option("--public", help="Let everyone see the model.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Upload a model and its card to the Hugging Face Hub, privately."""
    from bert_cli.commands.models.push import print_push

    print_push(model, repository, public, as_json)
