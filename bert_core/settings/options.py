"""The options of `bert-pipeline run`, which are also the flow's parameters, and how they merge over a recipe."""

import difflib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bert_core.errors import UserError
from bert_core.recipes import DEMO, built_in_recipes, parse_value, read_recipe
from bert_core.settings import LATER_PHASES, RUN_LENGTHS, Section, Settings, deepspeed
from bert_core.settings.value_types import hide_credentials

HELP = {
    "recipe": f"{', '.join(built_in_recipes())}, or the path of a YAML recipe. The other options override it.",
    "corpus": "Text to train on: wikipedia:LANG or wikipedia:LANG@DATE, an https://, s3:// or hf://datasets/ URL, "
    "a file, a folder or a glob. Several can be given. Finished shards (LDDL, HDF5, TFRecord) are taken as they are.",
    "tokenizer": "A Hub name, a folder or a vocab.txt. If neither this nor the recipe names one, one is trained.",
    "init_from": "A BERT or ModernBERT to start from, with its tokenizer: a Hub name or a folder.",
    "mrpc": "A folder that holds GLUE MRPC. Without it, MRPC is downloaded.",
    "backup": "Where to back up: s3://BUCKET/PREFIX or a folder. Without it, a folder in the workspace.",
    "workers": "Number of training workers. Without it, as many GPUs as the run is worth, or one on the CPU.",
    "steps": "Number of optimiser steps to train for.",
    "until": "The last stage to run: download, preprocess, balance, train, evaluate or backup.",
    "ray_address": "A running Ray cluster: http://HOST:8265 for its Jobs API, or on one of its nodes HOST:PORT or "
    "auto. Without it, Ray starts here.",
    "nightly": "retrain, or continue from the promoted model. The run then ends at once if nothing is new, "
    "and its model becomes the latest only if it is no worse.",
    "task": "What to evaluate on, in place of MRPC: GLUE's cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte or wnli, "
    "or your own labelled file or folder (CSV, TSV, JSON Lines, Parquet, CoNLL). Several can be given.",
    "baseline": "A model to score beside this one: start for the one that training began with, a Hub name or a folder. "
    "Several can be given.",
    "set": "Any other setting as section.key=value, such as train.learning_rate=3e-4. Several can be given.",
}

_SETTING_OF_OPTION = {
    "corpus": "corpus.sources",
    "tokenizer": "tokenizer.source",
    "init_from": "model.init_from",
    "mrpc": "evaluate.mrpc",
    "task": "evaluate.tasks",
    "baseline": "evaluate.baselines",
    "backup": "backup.url",
    "workers": "train.workers",
    "steps": "train.steps",
    "until": "until",
    "nightly": "nightly",
    "ray_address": "ray_address",
}
_PATHS_OR_HUB_NAMES = ("tokenizer.source", "model.init_from", "evaluate.tasks", "evaluate.baselines")
_PATHS = (
    "corpus.sources",
    "evaluate.mrpc",
    "evaluate.glue",
    "backup.url",
    "model.config",
    "tokenizer.new_words",
    "deepspeed",
    "train.output_dir",
    "train.tensorboard_dir",
    *_PATHS_OR_HUB_NAMES,
)
_RUN_LENGTHS = [[f"{section}.{unit}" for unit in RUN_LENGTHS] for section in ("train", *LATER_PHASES)]
_DISPLACED = {
    "model.init_from": ["tokenizer.source", "model.config"],
    "model.config": ["model.init_from"],
    "model.size": ["model.layers", "model.hidden_size", "model.heads", "model.intermediate_size", "model.config"],
    **{name: names for names in _RUN_LENGTHS for name in names},
}
"""What an override makes void in the recipe."""


def resolve_settings(recipe: str = DEMO, set: list[str] | str | None = None, **options: object) -> Settings:
    """The recipe, overridden by a DeepSpeed config, by `set`, and by the named options."""
    values = _recipe_values(_refusing_credentials(recipe, "--recipe"))
    overrides = dict(_parse_assignment(text) for text in ([set] if isinstance(set, str) else set or []) if text)
    # A form sends an untouched field as an empty one.
    overrides |= {_SETTING_OF_OPTION[name]: value for name, value in options.items() if value not in (None, "", [])}
    settings = _validate(_overridden(values, overrides), recipe)
    if not settings.deepspeed:
        return settings
    theirs = deepspeed.settings_from(Path(settings.deepspeed).expanduser().absolute(), settings)
    return _validate(_overridden(_overridden(values, theirs), overrides), recipe)


def setting_names() -> list[str]:
    names = []
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, Section):
            names += [f"{name}.{key}" for key in type(field.default).model_fields]
        elif name != "recipe":
            names.append(name)
    return names


def explain(error: ValidationError) -> UserError:
    """Pydantic's findings without the values, which may be secret."""
    findings = [
        f"{'.'.join(str(part) for part in finding['loc'] if isinstance(part, str)) or 'recipe'}: "
        f"{finding['msg'].removeprefix('Value error, ')}."
        for finding in error.errors()
    ]
    return UserError("Bad setting. " + " ".join(findings))


def _recipe_values(recipe: str) -> dict[str, object]:
    if recipe in built_in_recipes():
        return read_recipe(recipe)
    file = Path(recipe).expanduser().absolute()
    if deepspeed.is_config(file):
        return read_recipe(deepspeed.RECIPE) | {"deepspeed": str(file)}
    values = read_recipe(recipe)
    for name in values.keys() & _PATHS:
        values[name] = _beside(file.parent, values[name], may_be_hub_name=name in _PATHS_OR_HUB_NAMES)
    return values


def _overridden(values: dict[str, object], overrides: dict[str, object]) -> dict[str, object]:
    void = {key for name, displaced in _DISPLACED.items() if overrides.get(name) for key in displaced}
    values = {key: value for key, value in values.items() if key not in void} | overrides
    for names in _RUN_LENGTHS:
        if len(given := [name for name in names if values.get(name)]) > 1:
            raise UserError(f"{' and '.join(given)} each give the run's length. Keep one.")
    return values


def _refusing_credentials(text: str, option: str) -> str:
    """Before any other message could quote them."""
    if (shown := hide_credentials(text)) != text:
        raise UserError(f"{option} {shown}: the credentials would show in logs and in the UI. Use a URL without them.")
    return text


def _parse_assignment(text: str) -> tuple[str, object]:
    name, equals, value = _refusing_credentials(text, "--set").partition("=")
    if not equals:
        raise UserError(f"--set takes section.key=value, and {text!r} has no '='.")
    return name.strip(), parse_value(value.strip(), f"--set {name}")


def _beside(folder: Path, value: object, *, may_be_hub_name: bool) -> object:
    """Paths in a recipe file start from its folder, so that it means the same wherever the flow runs."""
    if isinstance(value, list):
        return [_beside(folder, item, may_be_hub_name=may_be_hub_name) for item in value]
    if not isinstance(value, str) or not value or ":" in value or value.startswith("~"):
        return value
    return value if may_be_hub_name and not (folder / value).exists() else str(folder / value)


def _validate(values: dict[str, Any], recipe: str) -> Settings:
    known = setting_names()
    nested: dict[str, Any] = {"recipe": recipe}
    for name, value in values.items():
        if keys := [each for each in known if each.startswith(f"{name}.")]:
            raise UserError(f"{name} is a section. Give its settings one by one, as in {keys[0]}=VALUE.")
        if name not in known:
            raise UserError(f"There is no setting {name!r}. The nearest is {_nearest(name, known)!r}.")
        section, _, key = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[key] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise explain(error) from None


def _nearest(name: str, known: list[str]) -> str:
    def likeness(candidate: str) -> float:
        whole = difflib.SequenceMatcher(None, name.lower(), candidate).ratio()
        key = difflib.SequenceMatcher(None, name.lower().rpartition(".")[2], candidate.rpartition(".")[2]).ratio()
        initials = "".join(word[0] for word in candidate.rpartition(".")[2].split("_"))
        return whole + max(key, name.lower().rpartition(".")[2] == initials)

    # A later phase repeats the names of `train` and `samples`, which are more likely meant.
    return max((each for each in known if "phase" in name.lower() or "phase" not in each), key=likeness)
