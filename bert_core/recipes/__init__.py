"""Recipes: YAML files of settings. The built-in ones lie beside this file."""

from pathlib import Path

import yaml

from bert_core.errors import UserError

DEMO = "demo"
MAX_RECIPE_BYTES = 1 << 20


def built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def read_recipe(recipe: str) -> dict[str, object]:
    """Returns the values of a built-in recipe or a recipe file, by their dotted names."""
    path = built_in_recipes().get(recipe) or Path(recipe).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"There is no recipe {recipe!r}. Give one of {', '.join(built_in_recipes())}, or a YAML file.")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise UserError(f"{path} is over 1 MiB, too large for a recipe.")
    root = _compose(path.read_bytes(), str(path))
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"{path} is no recipe: it must hold sections such as 'train:', with settings under them.")

    values: dict[str, object] = {}
    for section, content in root.value:
        if isinstance(content, yaml.MappingNode):
            settings = [(f"{section.value}.{key.value}", node) for key, node in content.value]
        else:
            settings = [(str(section.value), content)] if content.value != "" else []
        for name, node in settings:
            where = f"{path}, line {node.start_mark.line + 1}"
            if name in values:
                raise UserError(f"{where}: {name} is set twice. Remove one.")
            values[name] = _value(node, where)
    return values


def parse_value(text: str, where: str) -> object:
    """Parses a value typed on the command line: a list in brackets, null, or text."""
    if text.startswith("[") and (node := _compose(text, where)):
        return _value(node, where)
    return None if text.lower() in ("", "null") else text


def _compose(text: bytes | str, where: str) -> yaml.Node | None:
    try:
        node: yaml.Node | None = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line} is not valid YAML: {error.problem}.") from None
    except RecursionError:
        raise UserError(f"{where} is nested too deeply. A setting takes a value or a list of values.") from None
    except yaml.YAMLError:
        raise UserError(f"{where} is not YAML text. Save it as UTF-8.") from None
    return node


def _value(node: yaml.Node, where: str) -> object:
    """Leaves scalars as text, for each setting's type to read. YAML would take the language `no` for false."""
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [item.value for item in node.value]
    raise UserError(f"{where}: a setting takes a value or a list of values, with nothing nested in it.")
