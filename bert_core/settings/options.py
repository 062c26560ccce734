"""The options of a run, a sweep and an evaluation. Each field is both a command's flag and a flow's parameter.

The fields stand in the order of the UI's form and of `--help`, with the common ones first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from bert_core.errors import UserError
from bert_core.recipes import DEMO, built_in_recipes
from bert_core.settings import Nightly, Settings, Stage
from bert_core.settings.option_types import (
    Assignments,
    Option,
    Options,
    Place,
    Places,
    parse_assignments,
    takes,
)
from bert_core.settings.overrides import from_recipe, from_record
from bert_core.settings.value_types import refuse_credentials

__all__ = ["EvaluationOptions", "RunOptions", "SweepOptions", "resolve_settings", "takes"]

MAX_COMBINATIONS = 64
MODEL_HELP = "A folder, a Hub name, a run's name, RUN/TASK for its fine-tuned model, or LINE@latest."

RECIPE = Option(
    f"{', '.join(built_in_recipes())}, or the path of a YAML recipe. The other options override it.",
    "NAME|FILE",
    choices=tuple(built_in_recipes()),
)
CORPUS = Option(
    "Text to train on: wikipedia:LANG or wikipedia:LANG@DATE, an https://, s3:// or hf://datasets/ URL, a file, "
    "a folder or a glob. Several can be given. Finished shards (LDDL, HDF5, TFRecord) are taken as they are.",
    "SOURCE",
    "corpus.sources",
)
INIT_FROM = Option(
    "A pre-trained encoder to start from, with its tokenizer: a run's name, a Hub name or a folder.",
    "MODEL",
    "model.init_from",
)
TASK = Option(
    "What to evaluate on, in place of MRPC: GLUE's cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte or wnli, "
    "or your own labelled file or folder (CSV, TSV, JSON Lines, Parquet, CoNLL, BEIR). Several can be given.",
    "NAME|PATH",
    "evaluate.tasks",
)
BASELINE = Option(
    "A model to score beside this one: start for the one that training began with, a run's name, a Hub name "
    "or a folder. Several can be given.",
    "MODEL",
    "evaluate.baselines",
)
STEPS = Option("Number of optimiser steps to train for.", "N", "train.steps")
NAME = Option("A name of your own for the run, which commands accept in place of its generated name.", "NAME")
UNTIL = Option("The last stage to run: download, preprocess, balance, train, evaluate or backup.", "STAGE", "until")
BACKUP = Option(
    "Where to back up: s3://BUCKET/PREFIX or a folder. Without it, a folder in the workspace.", "URL", "backup.url"
)
SET = Option(
    "Any other setting as section.key=value, such as train.learning_rate=3e-4. Several can be given.", "KEY=VALUE"
)
TOKENIZER = Option(
    "A Hub name, a folder or a vocabulary file. If neither this nor the recipe names one, one is trained.",
    "NAME|PATH",
    "tokenizer.source",
)
MRPC = Option("A folder that holds GLUE MRPC. Without it, MRPC is downloaded.", "DIR", "evaluate.mrpc")
WORKERS = Option(
    "Number of training workers. Without it, as many GPUs as the run is worth, or one on the CPU.", "N", "train.workers"
)
EXTEND = Option(
    "A finished run to train on, to the given number of steps in all. Its settings take the recipe's place.", "RUN"
)
NIGHTLY = Option(
    "retrain, or continue from the promoted model. The run then ends at once if nothing is new, "
    "and its model becomes the latest only if it is no worse.",
    "MODE",
    "nightly",
)
RAY_ADDRESS = Option(
    "A running Ray cluster: http://HOST:8265 for its Jobs API, or on one of its nodes HOST:PORT or auto. "
    "Without it, Ray starts here.",
    "ADDRESS",
    "ray_address",
)
TRACK = Option(
    "mlflow or wandb, which then gets the run's settings, curves, scores and the model's place.", "SERVICE", "track"
)
HOME = Option("The workspace. Without it, BERT_PIPELINE_HOME, or a folder in your data directory.", "DIR")
KEEP = Option(
    "Keep the fine-tuned models of GLUE's tasks too, beside those of your own.", setting="evaluate.keep_model"
)
SWEEP = Option(
    "A setting and the values to try, such as train.learning_rate=1e-4,3e-4. Several can be given. "
    f"Each combination gets a run, up to {MAX_COMBINATIONS}, and the runs are ranked.",
    "KEY=A,B,C",
)


@dataclass(frozen=True)
class RunOptions(Options):
    recipe: Annotated[Place, RECIPE] = None
    corpus: Annotated[Places, CORPUS] = None
    init_from: Annotated[Place, INIT_FROM] = None
    task: Annotated[Places, TASK] = None
    baseline: Annotated[Places, BASELINE] = None
    steps: Annotated[int | None, STEPS] = None
    name: Annotated[str | None, NAME] = None
    until: Annotated[Stage | None, UNTIL] = None
    backup: Annotated[Place, BACKUP] = None
    set: Annotated[Assignments, SET] = None
    tokenizer: Annotated[Place, TOKENIZER] = None
    mrpc: Annotated[Place, MRPC] = None
    workers: Annotated[int | None, WORKERS] = None
    extend: Annotated[str | None, EXTEND] = None
    nightly: Annotated[Nightly | None, NIGHTLY] = None
    ray_address: Annotated[str | None, RAY_ADDRESS] = None
    home: Annotated[Place, HOME] = None
    track: Annotated[Places, TRACK] = None

    def settings(self, recorded: Mapping[str, Any] | None = None) -> Settings:
        """Lays `set` over the recipe, and the named options over both.

        To extend a run, pass the settings that it `recorded`. They take the recipe's place.
        """
        overrides = parse_assignments(self.set) | self.overrides()
        if recorded is not None:
            return from_record(recorded, overrides)
        return from_recipe(_recipe_name(self.recipe, DEMO), overrides)


@dataclass(frozen=True)
class SweepOptions(RunOptions):
    sweep: Annotated[Assignments, SWEEP] = field(kw_only=True)


@dataclass(frozen=True)
class EvaluationOptions(Options):
    model: Annotated[str | Path, Option(MODEL_HELP, "MODEL", "model.init_from")]
    task: Annotated[Places, TASK] = None
    baseline: Annotated[Places, BASELINE] = None
    seeds: Annotated[int | None, Option("How many times to fine-tune (3).", "N", "evaluate.seeds")] = None
    epochs: Annotated[
        int | None,
        Option("Passes over the training rows. Without it, until the model stops improving.", "N", "evaluate.epochs"),
    ] = None
    learning_rate: Annotated[
        float | None, Option("The peak rate. Without it, one is chosen.", "X", "evaluate.learning_rate")
    ] = None
    keep: Annotated[bool | None, KEEP] = None
    set: Annotated[Assignments, SET] = None
    mrpc: Annotated[Place, MRPC] = None
    recipe: Annotated[Place, RECIPE] = None
    ray_address: Annotated[str | None, RAY_ADDRESS] = None
    home: Annotated[Place, HOME] = None

    def settings(self) -> Settings:
        if not self.model:
            raise UserError("Name the model to evaluate: a run's name, a folder or a Hub name.")
        overrides = parse_assignments(self.set) | self.overrides()
        # The recipe `adapt` takes any model, and leaves the `evaluate` settings at their defaults.
        return from_recipe(_recipe_name(self.recipe, "adapt"), overrides)


def resolve_settings(recipe: Place = None, set: Assignments = None, **options: Any) -> Settings:
    """Returns the settings that `bert-pipeline run` would use with these options."""
    return RunOptions(recipe, set=set, **options).settings()


def _recipe_name(recipe: Place, default: str) -> str:
    refuse_credentials(name := str(recipe or default), "--recipe")
    return name
