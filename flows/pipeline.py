"""The flow: download, preprocess, balance, train, evaluate, back up."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from prefect import flow

from bert_core.errors import DamagedOutput
from bert_core.events import warn
from bert_core.options import HELP, resolve_settings
from bert_core.recipes import DEMO
from bert_core.settings import Stage
from bert_core.workspace import Workspace
from tasks.backup import backup as back_up
from tasks.balance import balance
from tasks.download import download
from tasks.evaluate import evaluate
from tasks.logs import logging_to
from tasks.preprocess import preprocess
from tasks.run import Run, open_ray
from tasks.train import train

STAGES: dict[Stage, Callable[[Run], None]] = {
    "download": download,
    "preprocess": preprocess,
    "balance": balance,
    "train": train,
    "evaluate": evaluate,
    "backup": back_up,
}


def bert_pipeline(
    recipe: str = DEMO,
    corpus: list[str] | str | None = None,
    tokenizer: str | None = None,
    init_from: str | None = None,
    mrpc: str | None = None,
    backup: str | None = None,
    workers: int | None = None,
    steps: int | None = None,
    until: Stage | None = None,
    ray_address: str | None = None,
    set: list[str] | str | None = None,
) -> dict[str, Any]:
    parameters = dict(locals())
    with logging_to(Workspace.current().log_file):
        settings = resolve_settings(**parameters)
        workspace = Workspace.current(settings.store)
        with closing(open_ray(settings, workspace)) as ray:
            run = Run(settings, workspace, ray)
            try:
                run_stages(run)
            finally:
                run.keep_log()
        run.finish()
        return run.summary()


def run_stages(run: Run, repairs_left: int = 5) -> None:
    try:
        for name, stage in STAGES.items():
            if run.settings.reaches(name):
                stage(run)
    except DamagedOutput as damage:
        if not repairs_left:
            raise
        warn(f"{damage}. Going back to the stage that makes it.")
        run_stages(run, repairs_left - 1)


# Prefect takes the descriptions for the UI's form from the docstring; the command line shows the same ones.
SUMMARY = "Turns raw text into a trained, evaluated and backed-up BERT."
bert_pipeline.__doc__ = f"{SUMMARY}\n\nArgs:\n" + "".join(f"    {name}: {text}\n" for name, text in HELP.items())
pipeline = flow(name="bert-pipeline", description=SUMMARY, persist_result=False)(bert_pipeline)
