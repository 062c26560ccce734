"""Prints docs/settings.md, from the settings' models and their docstrings."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise

from bert_core.settings import PhaseSettings, Section, Settings

PAGE = """\
<!-- Written by `make docs`, from bert_core/settings. -->
# Settings

Give these in a [recipe](running.md#recipes) or with `--set section.key=value`. A list is written `[a, b]`, and `null`
unsets a value. The built-in recipes override some defaults: `bert-pipeline recipes NAME` prints one.

Settings marked ° say where or how fast. Changing one reruns nothing, unless it leads to other content.

| Setting | Default | Meaning |
|---|---|---|
{rows}

## Later phases

The sections `phase2` and `phase3` each add a [phase](training.md#length-and-phases). They take these,
as in `samples` and `train`: {phase}."""


def docstrings(section: type[Section]) -> dict[str, str]:
    """Returns the docstring under each setting of a section. Python keeps none, so they are read from the source."""
    found = {}
    for ancestor in (each for each in section.__mro__ if issubclass(each, Section)):
        for pair in pairwise(ast.walk(ast.parse(inspect.getsource(ancestor)))):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = " ".join(text.split()).removesuffix(".")
    return found


def is_marked(section: type[Section], prefix: str, name: str) -> bool:
    """Tells whether a setting only says where or how fast. Two unkeyed ones do more: they stand for keyed ones."""
    is_unkeyed = name in section.UNKEYED or prefix in ("", "backup.")
    return is_unkeyed and prefix + name not in ("model.size", "deepspeed")


def rows(section: type[Section], prefix: str = "") -> Iterator[str]:
    """Yields the table's rows. What a docstring says after "Unset:" goes into the column of defaults."""
    meanings = docstrings(section)
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            if not isinstance(field.default, PhaseSettings):
                yield from rows(type(field.default), f"{name}.")
        elif not field.is_required():
            meaning, _, if_unset = meanings[name].partition(". Unset: ")
            as_typed = json.dumps(field.default).replace('"', "")
            default = if_unset if field.default in (None, []) else f"`{as_typed}`"
            mark = " °" if is_marked(section, prefix, name) else ""
            yield f"| `{prefix}{name}`{mark} | {default} | {meaning.removesuffix('.')}. |"


if __name__ == "__main__":
    phase = ", ".join(f"`{name}`" for name in PhaseSettings.model_fields)
    print(PAGE.format(rows="\n".join(rows(Settings)), phase=phase))
