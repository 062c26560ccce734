"""Declares the commands that run the pipeline, or serve it. Each imports its module late, to keep `--help` quick."""

from typing import Annotated

import typer

from bert_cli.flags import Home, Json, with_flags
from bert_core.settings.options import RunOptions, SweepOptions

_RECIPE_HELP = (
    "The deployments' recipe. At first it is bert-base with a GPU, and else demo. If several are given, each gets "
    "a deployment full-NAME, and each after the first a nightly-NAME."
)
DeployedRecipes = Annotated[list[str] | None, typer.Option(help=_RECIPE_HELP, metavar="NAME|FILE")]
Schedule = Annotated[
    bool | None, typer.Option("--nightly/--no-nightly", help="Switch the nightly schedules on or off.")
]
NightlyMode = Annotated[str | None, typer.Option(help="retrain, as at first, or continue.", metavar="MODE")]

commands = typer.Typer()


@commands.command()
@with_flags(SweepOptions)
def run(options: SweepOptions, as_json: bool) -> None:
    """Run the whole flow, on the server in PREFECT_API_URL or else on an embedded one."""
    from bert_cli.commands.pipeline.run import run_flow

    run_flow(options, as_json)


@commands.command()
@with_flags(RunOptions)
def check(options: RunOptions, as_json: bool) -> None:
    """Report every problem of a run, what is cached, and what the rest will take. It does no work."""
    from bert_cli.commands.pipeline.check import check_run

    check_run(options, as_json)


@commands.command()
@with_flags(RunOptions, without=["name", "until", "extend", "nightly", "ray_address"])
def train(options: RunOptions, as_json: bool) -> None:
    """Train under torchrun, as the PET_* variables say. Give the options of an earlier `run --until balance`."""
    from bert_cli.commands.pipeline.train import train_stage

    train_stage(options, as_json)


@commands.command()
def up(
    port: Annotated[int, typer.Option(help="The port of the server and its UI.", min=1, max=65535, metavar="N")] = 4200,
    recipe: DeployedRecipes = None,
    nightly: Schedule = None,
    nightly_mode: NightlyMode = None,
    home: Home = None,
) -> None:
    """Start a Prefect server with its UI, the deployments and a worker. A restart changes only what is given."""
    from bert_cli.commands.pipeline.up import serve
    from bert_cli.server.deployment_options import DeploymentChoices

    serve(port, DeploymentChoices.checked(recipe or [], nightly, nightly_mode))


@commands.command()
def worker(
    recipe: DeployedRecipes = None,
    nightly: Schedule = None,
    nightly_mode: NightlyMode = None,
    home: Home = None,
) -> None:
    """Register the deployments and start a worker, on the Prefect server in PREFECT_API_URL."""
    from bert_cli.commands.pipeline.up import work
    from bert_cli.server.deployment_options import DeploymentChoices

    work(DeploymentChoices.checked(recipe or [], nightly, nightly_mode))


@commands.command()
def env(home: Home = None, as_json: Json = False) -> None:
    """Point `prefect` at the server of `up`, login included: eval "$(bert-pipeline env)"."""
    from bert_cli.server.login import print_environment

    print_environment(as_json)


@commands.command()
def recipes(
    name: Annotated[str | None, typer.Argument(help="The recipe to print.", metavar="NAME")] = None,
    as_json: Json = False,
) -> None:
    """List the built-in recipes, or print one as the start of your own."""
    from bert_cli.commands.pipeline.recipes import print_recipes

    print_recipes(name, as_json)
