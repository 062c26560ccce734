"""The commands and their options. Each imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, get_args

import typer

from bert_core.errors import Paused, explained
from bert_core.recipes import DEMO
from bert_core.settings import ShardFormatName
from bert_core.settings.options import HELP, resolve_settings
from bert_core.workspace import HOME_VARIABLE

app = typer.Typer(
    help="Turns raw text into a trained, evaluated and backed-up BERT.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _use_home(home: Path | None) -> Path | None:
    if home := home or (Path(os.environ[HOME_VARIABLE]) if os.environ.get(HOME_VARIABLE) else None):
        os.environ[HOME_VARIABLE] = str(home.expanduser().absolute())  # for the flow and for child processes too
    return home


_HOME_HELP = f"The workspace. Without it, {HOME_VARIABLE}, or a folder in your data directory."
Home = Annotated[Path | None, typer.Option(help=_HOME_HELP, metavar="DIR", callback=_use_home)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
Recipe = Annotated[str, typer.Option(help=HELP["recipe"], metavar="NAME|FILE")]
Corpus = Annotated[list[str] | None, typer.Option(help=HELP["corpus"], metavar="SOURCE")]
Tokenizer = Annotated[str | None, typer.Option(help=HELP["tokenizer"], metavar="NAME|PATH")]
InitFrom = Annotated[str | None, typer.Option(help=HELP["init_from"], metavar="MODEL")]
Backup = Annotated[str | None, typer.Option(help=HELP["backup"], metavar="URL")]
Workers = Annotated[int | None, typer.Option(help=HELP["workers"], metavar="N")]
Steps = Annotated[int | None, typer.Option(help=HELP["steps"], metavar="N")]
Mrpc = Annotated[str | None, typer.Option(help=HELP["mrpc"], metavar="DIR")]
Task = Annotated[list[str] | None, typer.Option(help=HELP["task"], metavar="NAME|PATH")]
Baseline = Annotated[list[str] | None, typer.Option(help=HELP["baseline"], metavar="MODEL")]
Until = Annotated[str | None, typer.Option(help=HELP["until"], metavar="STAGE")]
RayAddress = Annotated[str | None, typer.Option(help=HELP["ray_address"], metavar="ADDRESS")]
Nightly = Annotated[str | None, typer.Option(help=HELP["nightly"], metavar="MODE")]
Line = Annotated[str | None, typer.Argument(help="The line of models, if there are several.", metavar="NAME")]
LinesBackup = Annotated[str | None, typer.Option("--backup", help="Where its runs are backed up.", metavar="URL")]
Vocab = Annotated[str | None, typer.Option(help="The shards' vocab.txt, or a tokenizer.", metavar="FILE")]
Set = Annotated[list[str] | None, typer.Option(help=HELP["set"], metavar="KEY=VALUE")]
_RECIPE_HELP = "The deployments' recipe. At first it is bert-base with a GPU, and else demo."
DeployedRecipe = Annotated[str | None, typer.Option(help=_RECIPE_HELP, metavar="NAME|FILE")]
Schedule = Annotated[bool | None, typer.Option("--nightly/--no-nightly", help="Switch the nightly schedule on or off.")]
NightlyMode = Annotated[str | None, typer.Option(help="retrain, as at first, or continue.", metavar="MODE")]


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


@app.command()
def run(
    recipe: Recipe = DEMO,
    corpus: Corpus = None,
    tokenizer: Tokenizer = None,
    init_from: InitFrom = None,
    mrpc: Mrpc = None,
    task: Task = None,
    baseline: Baseline = None,
    backup: Backup = None,
    workers: Workers = None,
    steps: Steps = None,
    until: Until = None,
    ray_address: RayAddress = None,
    nightly: Nightly = None,
    set: Set = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Run the whole flow, on the server in PREFECT_API_URL or else on an embedded one."""
    parameters = {name: value for name, value in locals().items() if name in HELP}
    from bert_cli.commands.pipeline.run import run_flow

    run_flow(parameters, as_json)


@app.command()
def check(
    recipe: Recipe = DEMO,
    corpus: Corpus = None,
    tokenizer: Tokenizer = None,
    init_from: InitFrom = None,
    mrpc: Mrpc = None,
    task: Task = None,
    baseline: Baseline = None,
    backup: Backup = None,
    workers: Workers = None,
    steps: Steps = None,
    until: Until = None,
    ray_address: RayAddress = None,
    nightly: Nightly = None,
    set: Set = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Report every problem of a run, what is cached, and what the rest will take. It does no work."""
    parameters = {name: value for name, value in locals().items() if name in HELP}
    from bert_cli.commands.pipeline.check import check_run

    check_run(parameters, as_json)


@app.command()
def train(
    recipe: Recipe = DEMO,
    corpus: Corpus = None,
    tokenizer: Tokenizer = None,
    init_from: InitFrom = None,
    mrpc: Mrpc = None,
    task: Task = None,
    baseline: Baseline = None,
    backup: Backup = None,
    workers: Workers = None,
    steps: Steps = None,
    set: Set = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Train under torchrun, as the PET_* variables say. Give the options of an earlier `run --until balance`."""
    parameters = {name: value for name, value in locals().items() if name in HELP}
    from bert_cli.commands.pipeline.train import train_stage

    train_stage(parameters, as_json)


@app.command()
def up(
    port: Annotated[int, typer.Option(help="The port of the server and its UI.", min=1, max=65535, metavar="N")] = 4200,
    recipe: DeployedRecipe = None,
    nightly: Schedule = None,
    nightly_mode: NightlyMode = None,
    home: Home = None,
) -> None:
    """Start a Prefect server with its UI, the deployments and a worker. A restart changes only what is given."""
    from bert_cli.commands.pipeline.up import serve
    from bert_cli.server.choices import Choices

    serve(port, Choices.checked(recipe, nightly, nightly_mode))


@app.command()
def worker(
    recipe: DeployedRecipe = None,
    nightly: Schedule = None,
    nightly_mode: NightlyMode = None,
    home: Home = None,
) -> None:
    """Register the deployments and start a worker, on the Prefect server in PREFECT_API_URL."""
    from bert_cli.commands.pipeline.up import work
    from bert_cli.server.choices import Choices

    work(Choices.checked(recipe, nightly, nightly_mode))


@app.command()
def env(home: Home = None, as_json: Json = False) -> None:
    """Point `prefect` at the server of `up`, login included: eval "$(bert-pipeline env)"."""
    from bert_cli.server.login import print_environment

    print_environment(as_json)


@app.command()
def runs(home: Home = None, as_json: Json = False) -> None:
    """List the workspace's runs, with their states and scores."""
    from bert_cli.commands.runs.listing import list_runs

    list_runs(as_json)


@app.command()
def history(name: Line = None, backup: LinesBackup = None, home: Home = None, as_json: Json = False) -> None:
    """List the nightly models: promoted, rejected, and which is the latest."""
    from bert_cli.commands.runs.history import show_history

    show_history(name, backup, as_json)


@app.command()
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


@app.command()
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


@app.command()
def evaluate(
    model: Annotated[str, typer.Argument(help="A folder or a Hub name.", metavar="MODEL")],
    mrpc: Mrpc = None,
    task: Task = None,
    baseline: Baseline = None,
    seeds: Annotated[int | None, typer.Option(help="How many times to fine-tune (3).", metavar="N")] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the training rows (3).", metavar="N")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Without it, by the model's width.", metavar="X")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep each task's fine-tuned model.")] = False,
    set: Set = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Fine-tune a model on MRPC, another GLUE task or your own, and report its dev scores."""
    from bert_cli.commands.models.evaluate import print_scores

    given = {"seeds": seeds, "epochs": epochs, "learning_rate": learning_rate, "keep_model": keep or None}
    assignments = [*(set or []), *(f"evaluate.{name}={value}" for name, value in given.items() if value is not None)]
    print_scores(model, {"mrpc": mrpc, "task": task, "baseline": baseline}, assignments, as_json)


@app.command()
def compare(
    first: Annotated[str, typer.Argument(help="A run's name, or its folder.", metavar="A")],
    second: Annotated[str, typer.Argument(help="Another.", metavar="B")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Show what differs between two runs, in settings, data, speed and scores."""
    from bert_cli.commands.runs.compare import compare_runs

    compare_runs(first, second, as_json)


@app.command()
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


@app.command()
def recipes(
    name: Annotated[str | None, typer.Argument(help="The recipe to print.", metavar="NAME")] = None,
    as_json: Json = False,
) -> None:
    """List the built-in recipes, or print one as the start of your own."""
    from bert_cli.commands.pipeline.recipes import print_recipes

    print_recipes(name, as_json)


@app.command()
def export(
    checkpoint: Annotated[Path, typer.Argument(help="A step-… folder of a run.", metavar="CHECKPOINT")],
    target: Annotated[Path, typer.Argument(help="A new or empty folder.", metavar="DIR")],
    as_json: Json = False,
) -> None:
    """Turn any kept checkpoint into a Hugging Face model folder."""
    from bert_cli.commands.models.export import export_model

    export_model(checkpoint.expanduser().absolute(), target.expanduser().absolute(), as_json)


@app.command()
def restore(
    url: Annotated[str, typer.Argument(help="A run's backup, or what was given to --backup.", metavar="URL")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Bring a backed-up run into the workspace, verifying every byte."""
    from bert_cli.commands.runs.restore import restore_run

    restore_run(url, as_json)


@app.command()
def inspect(
    path: Annotated[str, typer.Argument(help="Shards, also on S3; a checkpoint; or a run's folder.", metavar="PATH")],
    vocab: Vocab = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Describe and verify shards of any format, a checkpoint or a run."""
    from bert_cli.commands.data.inspect import inspect_path

    inspect_path(path, vocab, as_json)


@app.command()
def convert(
    source: Annotated[str, typer.Argument(help="Shards: a file, a folder, a glob or an s3:// URL.", metavar="SOURCE")],
    target: Annotated[str, typer.Argument(help="A new or empty folder, or an s3:// URL.", metavar="TARGET")],
    to: Annotated[str, typer.Option(help=f"{', '.join(get_args(ShardFormatName))}.", metavar="FORMAT")],
    vocab: Vocab = None,
    shards: Annotated[int | None, typer.Option(help="How many, in each bin. As in SOURCE.", metavar="N")] = None,
    bin_size: Annotated[int | None, typer.Option(help="Sort rows into bins of this many lengths.", metavar="N")] = None,
    length: Annotated[int | None, typer.Option(help="The width of padded rows.", metavar="N")] = None,
    max_predictions: Annotated[int | None, typer.Option(help="The slots for masked tokens.", metavar="N")] = None,
    mask: Annotated[bool, typer.Option("--mask", help="Draw and store new masks.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write shards in another format. SOURCE is left as it is."""
    from bert_cli.commands.data.convert import convert_shards

    sizes = {"shards": shards, "bin_size": bin_size, "length": length, "max_predictions": max_predictions}
    convert_shards(source, target, vocab, mask, as_json, to=to.lower(), **sizes)


@app.command()
def extract(
    source: Annotated[str, typer.Argument(help="Anything that --corpus takes.", metavar="SOURCE")],
    set: Set = None,
    home: Home = None,
) -> None:
    """Print the documents that the pipeline would read, as JSON Lines."""
    from bert_cli.commands.data.extract import print_documents

    print_documents(resolve_settings(corpus=[source], set=set).corpus)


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
