"""Chooses a run's tasks and baselines. Local ones are read at once, so that a mistake in them shows early."""

from contextlib import suppress
from pathlib import Path

from bert_core.errors import Problems, TransientError, UserError
from bert_core.files import files_under, json_digest
from bert_core.hub import MODEL_CARD, OLD_WEIGHTS
from bert_core.settings import Settings
from bert_core.settings.after_training import START, WORD_ORDER
from bert_core.storage.store import Store
from bert_core.workspace import Workspace
from bert_pipeline.plan.model_support import check_can_be_scored
from bert_pipeline.runs.resolve_model import resolve_model
from corpus.labelled.glue import GLUE, glue_name, read_glue, task_folder
from corpus.labelled.glue_download import how_to_give, is_reachable, public_origins
from corpus.labelled.own_task import read_own_task
from corpus.labelled.task import MRPC, Task
from training.jobs import Start

TOKENIZER_FILES = ["tokenizer.json", "vocab.*", "*.model"]

Tasks = dict[str, Task | None]
"""The tasks by name. A task is None if it is still to be downloaded or made."""


def given_tasks(settings: Settings) -> Tasks:
    tasks: Tasks = {}
    problems = Problems()
    for given in settings.evaluate.tasks:
        with problems.noted():
            if given == WORD_ORDER:
                tasks[WORD_ORDER] = None
            elif name := glue_name(given):
                tasks[name] = _given_glue(name, settings)
            elif Path(given).expanduser().is_dir() and (name := glue_name(Path(given).name)):
                tasks[name] = _given_glue(name, settings) or read_glue(name, Path(given).expanduser().absolute())
            elif not Path(given).expanduser().exists():
                known = ", ".join([*GLUE, WORD_ORDER])
                raise UserError(f"There is no task {given}. Give one of {known}, or a labelled file.")
            else:
                task = read_own_task(given, settings)
                if task.name in (*GLUE, WORD_ORDER):
                    raise UserError(f"{given} has a built-in task's name. Rename it, or give GLUE's folder.")
                tasks[task.name] = task
    problems.raise_any()
    return tasks


def choose_tasks(settings: Settings, store: Store) -> Tasks:
    tasks = given_tasks(settings)
    if settings.is_finetuning:
        refuse_word_order(tasks)
    if settings.is_finetuning and any(_has_no_classes(*each) for each in tasks.items()):
        raise UserError("train.mode=finetune takes a task with classes. For any other, leave that mode out.")
    for name in [name for name, task in tasks.items() if not task and not _can_fetch(name, settings, store)]:
        del tasks[name]
        if _needs_tasks(settings):
            skip = "" if settings.is_finetuning else ", or skip evaluation with --set 'evaluate.tasks=[]'"
            origins = "the Hub or from its original site" if name == MRPC else "the Hub"
            raise UserError(f"{GLUE[name].title} cannot be downloaded, from {origins}. {how_to_give(name)}{skip}.")
    return tasks


def refuse_word_order(tasks: Tasks) -> None:
    if WORD_ORDER in tasks:
        raise UserError(f"The task {WORD_ORDER} is made from the corpus of a run that pre-trains. Give another --task.")


def choose_baselines(settings: Settings, start: Start, workspace: Workspace) -> dict[str, Start]:
    """Returns the baselines by the names given. One with no folder stands for the run's own model, untrained."""
    if not (settings.reaches("evaluate") and settings.evaluate.tasks):
        return {}
    baselines = {}
    for name in settings.evaluate.baselines or []:
        if name != START:
            baselines[name] = model_to_score(name, workspace)
        else:
            baselines[name] = model_to_score(str(start.folder.path), workspace) if start.folder else Start()
    return baselines


def model_to_score(name: str, workspace: Workspace) -> Start:
    """Finds a model and gives it the digest that it would have as a run's own, so that their scores are shared."""
    folder = resolve_model(name, workspace, lambda file: check_can_be_scored(file, name))
    for what, patterns in (("weights", ["*.safetensors", OLD_WEIGHTS]), ("tokenizer", TOKENIZER_FILES)):
        if not any(any(folder.glob(pattern)) for pattern in patterns):
            raise UserError(f"{name} holds no {what}. Save the whole model into it.")
    digests = workspace.store.digests_of(file for file in files_under(folder) if file != folder / MODEL_CARD)
    listing = [(file.relative_to(folder).as_posix(), sha256) for file, sha256 in digests.items()]
    return Start(folder=folder, digest=json_digest(listing))


def _given_glue(name: str, settings: Settings) -> Task | None:
    if name == MRPC and settings.evaluate.mrpc:
        return read_glue(name, Path(settings.evaluate.mrpc).expanduser().absolute())
    if not settings.evaluate.glue:
        return None
    parent = Path(settings.evaluate.glue).expanduser().absolute()
    folder = task_folder(parent, name) or (parent if glue_name(parent.name) == name else None)
    return read_glue(name, folder) if folder else None


def _has_no_classes(name: str, task: Task | None) -> bool:
    return task.kind != "classes" if task else not GLUE[name].labels


def _needs_tasks(settings: Settings) -> bool:
    return settings.reaches("evaluate") or settings.is_finetuning


def _can_fetch(name: str, settings: Settings, store: Store) -> bool:
    if name == WORD_ORDER:
        return True
    if _needs_tasks(settings):
        return is_reachable(store, name, public_origins(name), seconds=15)
    with suppress(TransientError):  # This run can do without the task, so it does not wait.
        return is_reachable(store, name, public_origins(name), seconds=4)
    return False
