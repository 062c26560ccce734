"""The flow: download, preprocess, balance, train, evaluate, back up."""

from collections.abc import Callable
from typing import Any

from prefect import State, flow
from prefect.states import Completed

from bert_core.errors import DamagedOutput, Diverged
from bert_core.events import say, warn
from bert_core.recipes import DEMO
from bert_core.settings import Nightly, Stage
from bert_core.settings.options import HELP, resolve_settings
from tasks.backup import backup as back_up
from tasks.balance import balance
from tasks.download import download
from tasks.evaluate import evaluate
from tasks.flow_run import running_flow
from tasks.preprocess import preprocess
from tasks.promote import gate, night_summary, promote, reject_diverged
from tasks.publish import publish_results
from tasks.run import Run, open_run
from tasks.train import train

STAGES: dict[Stage, list[Callable[[Run], None]]] = {
    "download": [download],
    "preprocess": [preprocess],
    "balance": [balance],
    "train": [train],
    "evaluate": [evaluate, gate],
    "backup": [publish_results, back_up, promote],
}


def bert_pipeline(  # an empty default makes the UI's form show a field to type in
    recipe: str = DEMO,
    corpus: list[str] | str | None = "",
    tokenizer: str | None = "",
    init_from: str | None = "",
    mrpc: str | None = "",
    backup: str | None = "",
    workers: int | None = None,
    steps: int | None = None,
    until: Stage | None = None,
    ray_address: str | None = "",
    set: list[str] | str | None = "",
    nightly: Nightly | None = None,
    task: list[str] | str | None = "",
    baseline: list[str] | str | None = "",
) -> dict[str, Any] | State[dict[str, Any]]:
    with running_flow(parameters := dict(locals())), open_run(resolve_settings(**parameters)) as run:
        if run.night:
            return run_night(run, is_unchanged=run.night.is_unchanged)
        run_stages(run)
        run.finish()
        return run.summary()


def run_night(run: Run, *, is_unchanged: bool) -> State[dict[str, Any]]:
    """Its state is named for its outcome: Unchanged, Promoted or Rejected."""
    try:
        if is_unchanged:
            say("Nothing is new since the last attempt, so there is nothing to do.")
        else:
            run_stages(run)
    except Diverged as divergence:
        reject_diverged(run, divergence)
    run.finish()
    night = night_summary(run)
    latest = f"The latest model is {night['latest_run'] or 'still to come'}."
    message = "; ".join(night["reasons"]) or " ".join([latest, *night["notes"]])
    return Completed(name=night["outcome"].capitalize(), message=message, data=run.summary() | {"nightly": night})


def run_stages(run: Run, repairs_left: int = 5) -> None:
    try:
        for stage, steps in STAGES.items():
            for step in steps if run.settings.reaches(stage) else []:
                step(run)
        if not run.settings.reaches("backup"):
            publish_results(run)
    except DamagedOutput as damage:
        if not repairs_left:
            raise
        warn(f"{damage}. Going back to the stage that makes it.")
        run_stages(run, repairs_left - 1)


# Prefect takes the descriptions for the UI's form from the docstring; the command line shows the same ones.
SUMMARY = "Turns raw text into a trained, evaluated and backed-up BERT."
bert_pipeline.__doc__ = f"{SUMMARY}\n\nArgs:\n" + "".join(f"    {name}: {text}\n" for name, text in HELP.items())
pipeline = flow(name="bert-pipeline", description=SUMMARY, persist_result=False)(bert_pipeline)
