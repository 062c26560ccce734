"""`bert-pipeline recipes` lists the built-in recipes, or prints one."""

from bert_cli.display import summary
from bert_core.errors import UserError
from bert_core.recipes import built_in_recipes


def print_recipes(name: str | None, as_json: bool) -> None:
    texts = {each: file.read_text(encoding="utf-8") for each, file in built_in_recipes().items()}
    purposes = {each: text.partition("\n")[0].removeprefix("# ") for each, text in texts.items()}
    if name and name not in texts:
        raise UserError(f"There is no recipe {name!r}. Give one of {', '.join(texts)}.")
    if as_json:
        summary.print_json({"name": name, "yaml": texts[name]} if name else {"recipes": purposes})
    elif name:
        print(texts[name], end="")
    else:
        summary.print_rows(list(purposes.items()))
