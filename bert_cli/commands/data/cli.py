"""Declares `bert-pipeline extract`, `inspect` and `convert`. Each imports its module late, to keep `--help` quick."""

from typing import Annotated, get_args

import typer

from bert_cli.flags import Home, Json
from bert_core.settings import ShardFormatName
from bert_core.settings.options import SET, resolve_settings

Vocab = Annotated[str | None, typer.Option(help="The shards' vocab.txt, or a tokenizer.", metavar="FILE")]

commands = typer.Typer()


@commands.command()
def extract(
    source: Annotated[str, typer.Argument(help="Anything that --corpus takes.", metavar="SOURCE")],
    set: Annotated[list[str] | None, typer.Option(help=SET.help, metavar=SET.metavar)] = None,
    dropped: Annotated[
        bool, typer.Option("--dropped", help="Print what reading and its filters leave out instead, with the reason.")
    ] = False,
    home: Home = None,
) -> None:
    """Print the documents that the pipeline would read, as JSON Lines."""
    from bert_cli.commands.data.extract import print_documents

    print_documents(resolve_settings(corpus=[source], set=set).corpus, dropped)


@commands.command()
def inspect(
    path: Annotated[str, typer.Argument(help="Shards, also on S3; a checkpoint; or a run's folder.", metavar="PATH")],
    vocab: Vocab = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Describe and verify shards of any format, a checkpoint or a run."""
    from bert_cli.commands.data.inspect import inspect_path

    inspect_path(path, vocab, as_json)


@commands.command()
def convert(
    source: Annotated[str, typer.Argument(help="Shards: a file, a folder, a glob or an s3:// URL.", metavar="SOURCE")],
    target: Annotated[str, typer.Argument(help="A new or empty folder, or an s3:// URL.", metavar="TARGET")],
    to: Annotated[str, typer.Option(help=f"{', '.join(get_args(ShardFormatName))}.", metavar="FORMAT")],
    vocab: Vocab = None,
    shards: Annotated[
        int | None, typer.Option(help="Shards for each length bin. Unset: as many as SOURCE has.", metavar="N")
    ] = None,
    bin_size: Annotated[
        int | None, typer.Option(help="Group rows by length, in bins N tokens wide.", metavar="N")
    ] = None,
    length: Annotated[int | None, typer.Option(help="The width of padded rows.", metavar="N")] = None,
    max_predictions: Annotated[
        int | None, typer.Option(help="The most masked tokens that a row stores.", metavar="N")
    ] = None,
    mask: Annotated[bool, typer.Option("--mask", help="Draw and store new masks.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write shards in another format. SOURCE is left as it is."""
    from bert_cli.commands.data.convert import convert_shards

    sizes = {"shards": shards, "bin_size": bin_size, "length": length, "max_predictions": max_predictions}
    convert_shards(source, target, vocab, mask, as_json, to=to.lower(), **sizes)
