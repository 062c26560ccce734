"""Builds a run's settings from a recipe, or from an earlier run's settings, and the overrides that lie over them."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bert_core.errors import UserError
from bert_core.recipes import built_in_recipes, read_recipe
from bert_core.settings import LATER_PHASES, RUN_LENGTHS, PhaseSettings, Section, Settings, deepspeed
from bert_core.settings.after_training import WORD_ORDER

Values = dict[str, object]
"""Values by the dotted names of their settings, such as `train.steps`."""

_PATHS_OR_HUB_NAMES = {"tokenizer.source", "model.init_from", "evaluate.tasks", "evaluate.baselines"}
USERS_FOLDERS = ("train.output_dir", "train.tensorboard_dir")
"""A run writes into these folders, so no two runs of a sweep or an extension may share them."""
PATH_SETTINGS = {
    "corpus.sources",
    "evaluate.mrpc",
    "evaluate.glue",
    "backup.url",
    "model.config",
    "tokenizer.new_words",
    "deepspeed",
    *USERS_FOLDERS,
    *_PATHS_OR_HUB_NAMES,
}
_RUN_LENGTHS = [[f"{section}.{unit}" for unit in RUN_LENGTHS] for section in ("train", *LATER_PHASES)]
_DISPLACED = {
    "model.init_from": ["tokenizer.source", "model.config"],
    "model.config": ["model.init_from"],
    "model.size": ["model.layers", "model.hidden_size", "model.heads", "model.intermediate_size", "model.config"],
    **{name: names for names in _RUN_LENGTHS[1:] for name in names},
    **{name: [*_RUN_LENGTHS[0], "train.min_tokens"] for name in _RUN_LENGTHS[0]},
}
"""Overriding one of these settings drops the listed ones from the recipe, since they would contradict it."""
_DISPLACED_BY_FINETUNING = [
    *Settings.PRETRAINING_ONLY,
    "corpus.weights",
    *(f"{phase}.{key}" for phase in LATER_PHASES for key in PhaseSettings.model_fields),
]
_OF_THE_DEMOS_TASK = ("evaluate.tasks", "evaluate.baselines", "evaluate.epochs")


def from_recipe(recipe: str, overrides: Values) -> Settings:
    """Returns the settings of a recipe, given by its built-in name or its file, with the overrides applied."""
    return _with_overrides(_recipe_values(recipe), overrides, recipe)


def from_record(recorded: Mapping[str, Any], overrides: Values) -> Settings:
    """Returns the settings that an earlier run recorded, without its folders and with the overrides applied."""
    values: Values = {}
    for name, value in recorded.items():
        if isinstance(value, dict):
            values |= {f"{name}.{key}": each for key, each in value.items()}
        elif name not in ("recipe", "until", "nightly", "deepspeed"):  # the DeepSpeed config is already in the values
            values[name] = value
    values |= dict.fromkeys(USERS_FOLDERS)
    if values.get("train.tokens") or values.get("train.epochs"):
        values.pop("train.steps", None)  # the record holds its default, which the run did not use
    return _with_overrides(values, overrides, recorded["recipe"])


def setting_names() -> list[str]:
    """Returns the dotted name of every setting that a recipe or `--set` can give."""
    names = []
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, Section):
            names += [f"{name}.{key}" for key in type(field.default).model_fields]
        elif name != "recipe":
            names.append(name)
    return names


def explain(error: ValidationError) -> UserError:
    """Turns Pydantic's findings into one message. It leaves out the values, which may be secret."""
    findings = [
        f"{'.'.join(str(part) for part in finding['loc'] if isinstance(part, str)) or 'recipe'}: "
        + finding["msg"].removeprefix("Value error, ")
        + (f", not {finding['input']!r}." if finding["type"] == "literal_error" else ".")
        for finding in error.errors()
    ]
    return UserError("Bad setting. " + " ".join(findings))


def _with_overrides(values: Values, overrides: Values, recipe: str) -> Settings:
    """Applies the overrides. A DeepSpeed config ranks above the recipe's values and below the overrides."""
    settings = _validate(_overridden(values, overrides), recipe)
    if not settings.deepspeed:
        return settings
    from_deepspeed = deepspeed.overrides_from(Path(settings.deepspeed).expanduser().absolute(), settings)
    return _validate(_overridden(_overridden(values, from_deepspeed), overrides), recipe)


def _recipe_values(recipe: str) -> Values:
    values = read_recipe(recipe)
    if recipe in built_in_recipes():
        return values
    file = Path(recipe).expanduser().absolute()
    for name in values.keys() & PATH_SETTINGS:
        values[name] = _relative_to(file.parent, values[name], may_be_hub_name=name in _PATHS_OR_HUB_NAMES)
    if "extends" not in values:
        return values
    base = values.pop("extends")
    if not isinstance(base, str) or base not in built_in_recipes():
        raise UserError(f"In {file}, extends takes one built-in recipe: {', '.join(built_in_recipes())}.")
    return _overridden(read_recipe(base), values)


def _relative_to(folder: Path, value: object, *, may_be_hub_name: bool) -> object:
    """Starts a relative path from the recipe's folder, so that the recipe means the same wherever the flow runs."""
    if isinstance(value, list):
        return [_relative_to(folder, item, may_be_hub_name=may_be_hub_name) for item in value]
    if not isinstance(value, str) or not value or ":" in value or value.startswith("~"):
        return value
    return value if may_be_hub_name and not (folder / value).exists() else str(folder / value)


def _overridden(values: Values, overrides: Values) -> Values:
    dropped = {key for name, displaced in _DISPLACED.items() if overrides.get(name) for key in displaced}
    if only_fine_tunes := overrides.get("train.mode") == "finetune":
        dropped.update(_DISPLACED_BY_FINETUNING)
    if values.get("evaluate.tasks") == [WORD_ORDER] and (only_fine_tunes or _names_another_task(overrides)):
        # The demo's evaluation gives way to the user's, in which the default task is MRPC.
        demo = read_recipe("demo")
        dropped.update(key for key in _OF_THE_DEMOS_TASK if values.get(key) == demo[key])
    values = {key: value for key, value in values.items() if key not in dropped} | overrides
    for names in _RUN_LENGTHS:
        if len(given := [name for name in names if values.get(name)]) > 1:
            raise UserError(f"{' and '.join(given)} each give the run's length. Keep one.")
    return values


def _names_another_task(overrides: Values) -> bool:
    if tasks := overrides.get("evaluate.tasks"):
        return tasks not in (WORD_ORDER, [WORD_ORDER])
    return bool(overrides.get("evaluate.mrpc") or overrides.get("evaluate.glue"))


def _validate(values: Values, recipe: str) -> Settings:
    known = setting_names()
    nested: dict[str, Any] = {"recipe": recipe}
    for name, value in values.items():
        if keys := [each for each in known if each.startswith(f"{name}.")]:
            raise UserError(f"{name} is a section. Give its settings one by one, as in {keys[0]}=VALUE.")
        if name == "extends":
            raise UserError("extends belongs in a recipe file. Choose a built-in recipe with --recipe.")
        if name not in known:
            nearest = _nearest(name.lower(), [*known, "extends"])
            raise UserError(f"There is no setting {name!r}. The nearest is {nearest!r}.")
        section, _, key = name.rpartition(".")
        target = nested.setdefault(section, {}) if section else nested
        target[key] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise explain(error) from None


def _nearest(name: str, known: list[str]) -> str:
    """Guesses the setting that a mistyped name means. It knows initials, such as `lr` for `learning_rate`."""
    key = name.rpartition(".")[2]

    def likeness(candidate: str) -> float:
        candidate_key = candidate.rpartition(".")[2]
        initials = "".join(word[0] for word in candidate_key.split("_"))
        of_keys = 1 if key == initials else difflib.SequenceMatcher(None, key, candidate_key).ratio()
        return difflib.SequenceMatcher(None, name, candidate).ratio() + of_keys

    # A later phase repeats the names of `train` and `samples`, which are more likely meant.
    return max((each for each in known if "phase" in name or "phase" not in each), key=likeness)
