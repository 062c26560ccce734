"""Plans a sweep: makes the options of one run for each combination of the swept values."""

import itertools
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bert_core.errors import UserError
from bert_core.files import json_digest
from bert_core.settings import Settings
from bert_core.settings.option_types import assigned, parse_assignments
from bert_core.settings.options import MAX_COMBINATIONS, RunOptions, SweepOptions
from bert_core.settings.overrides import PATH_SETTINGS, USERS_FOLDERS
from bert_core.settings.value_types import refuse_credentials

_FITS_IN_A_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,15}")


class Combination(NamedTuple):
    """One run of a sweep."""

    values: dict[str, str]
    """Holds the value of each swept setting, as the user typed it."""
    options: RunOptions

    def __str__(self) -> str:
        return ", ".join(map("=".join, self.values.items()))


def combinations_of(sweep: SweepOptions) -> list[Combination]:
    """Returns the sweep's runs, after checking the settings of every one."""
    if sweep.nightly or sweep.extend:
        raise UserError("A sweep makes new runs and compares them. Leave out --nightly and --extend.")
    swept = _swept_values(sweep)
    if (count := math.prod(map(len, swept.values()))) > MAX_COMBINATIONS:
        raise UserError(f"--sweep gives {count} combinations, and the limit is {MAX_COMBINATIONS}. Try fewer values.")
    shared = RunOptions(**{name: value for name, value in sweep.given().items() if name != "sweep"})
    by_result: dict[str, Combination] = {}
    for chosen in itertools.product(*swept.values()):
        values = dict(zip(swept, chosen, strict=True))
        combination = Combination(values, replace(shared, set=dict(assigned(sweep.set, "--set")) | values))
        try:
            settings = combination.options.settings()
        except UserError as error:
            raise UserError(f"With {combination}: {error}") from None
        # A path is in no key, but the content of its file is.
        result = json_digest([settings.keyed(), [values[name] for name in values if name in PATH_SETTINGS]])
        if result in by_result:
            raise UserError(
                f"The runs with {by_result[result]} and with {combination} would be one and the same. "
                "Sweep only settings that change a run's result."
            )
        by_result[result] = _with_own_name_and_folders(combination, settings)
    return list(by_result.values())


def _with_own_name_and_folders(combination: Combination, settings: Settings) -> Combination:
    """Labels the run by its values, so that the label stays the same when a sweep is repeated with more of them."""
    values, options = combination
    label = "_".join(each if _FITS_IN_A_NAME.fullmatch(each) else json_digest(each)[:6] for each in values.values())
    parents = {name: getattr(settings.train, name.removeprefix("train.")) for name in USERS_FOLDERS}
    folders = {name: str(Path(parent, label)) for name, parent in parents.items() if parent}
    name = options.name and f"{options.name}_{label}"
    return Combination(values, replace(options, name=name, set=dict(assigned(options.set, "--set")) | folders))


def _swept_values(sweep: SweepOptions) -> dict[str, list[str]]:
    """Returns the values to try, by setting. An option's name, such as `steps`, stands for its setting."""
    setting_of = {name: option.setting for name, option in sweep.declared().items()}
    fixed = parse_assignments(sweep.set) | sweep.overrides()
    swept: dict[str, list[str]] = {}
    for key, listed in assigned(sweep.sweep, "--sweep"):
        setting, values = setting_of.get(key.replace("-", "_")) or key, _split_values(listed)
        for value in values:
            refuse_credentials(value, "--sweep")
        if setting in swept or setting in fixed:
            raise UserError(f"--sweep varies {setting}, which another option also gives. Keep one.")
        if not values or "" in values or len(set(values)) < len(values):
            raise UserError(f"--sweep {key} has an empty or a repeated value. Write it as {key}=A,B,C.")
        swept[setting] = values
    if not swept:
        raise UserError("A sweep needs a setting and its values, such as --sweep train.learning_rate=1e-4,3e-4.")
    return swept


def _split_values(listed: object) -> list[str]:
    """Splits `A,B,C` at each comma outside brackets. A list from Python is written as a user would type it."""
    if isinstance(listed, list):
        return [_as_typed(value) for value in listed]
    return [value.strip() for value in re.split(r",(?![^\[]*\])", _as_typed(listed))]


def _as_typed(value: object) -> str:
    return "null" if value is None else str(value)
