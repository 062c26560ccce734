"""The options of `up` and `worker`, which say what to change in the deployments."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bert_core.errors import UserError
from bert_core.recipes import built_in_recipes
from bert_core.settings.options import resolve_settings
from bert_core.storage.record import slug_of


@dataclass(frozen=True)
class DeploymentChoices:
    """What the user asked for. Whatever is None or empty stays as the server has it."""

    recipes: dict[str, str]
    """Each recipe's built-in name or absolute path, by the short name that its deployments carry."""
    nightly: bool | None
    """Whether the nightly schedules are to be on."""
    nightly_mode: str | None

    @classmethod
    def checked(cls, recipes: Sequence[str], nightly: bool | None, nightly_mode: str | None) -> Self:
        """Refuses a bad recipe or mode, before any server starts."""
        resolve_settings(nightly=nightly_mode)
        named: dict[str, str] = {}
        for recipe in filter(None, recipes):
            resolve_settings(recipe)
            if recipe not in built_in_recipes():
                recipe = str(Path(recipe).expanduser().absolute())
            if (earlier := named.setdefault(slug_of(recipe), recipe)) != recipe:
                raise UserError(f"The recipes {earlier} and {recipe} would share their deployments. Rename one file.")
        return cls(named, nightly, nightly_mode)
