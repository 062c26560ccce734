"""What `up` and `worker` are told to change in the deployments."""

from dataclasses import dataclass
from pathlib import Path

from bert_core.recipes import built_in_recipes
from bert_core.settings.options import resolve_settings


@dataclass(frozen=True)
class Choices:
    """None leaves a thing as it is."""

    recipe: str | None
    nightly: bool | None
    nightly_mode: str | None

    @classmethod
    def checked(cls, recipe: str | None, nightly: bool | None, nightly_mode: str | None) -> "Choices":
        resolve_settings(nightly=nightly_mode)
        if recipe:
            resolve_settings(recipe)
            if recipe not in built_in_recipes():
                recipe = str(Path(recipe).expanduser().absolute())
        return cls(recipe, nightly, nightly_mode)
