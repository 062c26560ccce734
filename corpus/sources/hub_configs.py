"""Chooses the training files of a data set on the Hub, from its card's configs and from the files' names."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from bert_core.errors import UserError
from bert_core.events import say
from corpus.sources.splits import is_evaluation_file, mentions_evaluation

LISTED_NAMES = 20
_NOT_DATA = re.compile(r"(.*/)?(\..*|readme.*|license.*|dataset_infos?\.json|.*\.(py|ya?ml|png|jpe?g))", re.IGNORECASE)
_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class CardSplit(BaseModel):
    split: str
    path: Annotated[list[str], _AS_LIST]


class CardConfig(BaseModel):
    """One entry of `configs` in a data set's card. A pattern that names no split belongs to the training split."""

    config_name: str
    default: bool = False
    data_dir: str = ""
    data_files: Annotated[list[CardSplit | str], _AS_LIST] = ["**"]

    def splits(self, files: list[str]) -> dict[str, list[str]]:
        """Returns the files of each split."""
        from fsspec.utils import glob_translate  # It is slow to import.

        found: dict[str, list[str]] = {}
        for entry in self.data_files:
            split = entry if isinstance(entry, CardSplit) else CardSplit(split="train", path=[entry])
            for pattern in split.path:
                # Cards also write `**` inside a name, where fsspec allows only `*`.
                glob = re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", str(PurePosixPath(self.data_dir, pattern)))
                matcher = re.compile(glob_translate(glob.lstrip("/")))
                found.setdefault(split.split, []).extend(filter(matcher.match, files))
        return found


def training_files(source: str, path: str, files: list[str], configs: list[CardConfig]) -> list[str]:
    """Returns the files that `path` names: a file, a config, a folder or a glob. With no path, the default config's."""
    if path in files:
        return [path]
    data = [file for file in files if not _NOT_DATA.fullmatch(file)]
    if configs and not path:
        config: CardConfig | None = _default_config(source, configs)
    else:
        config = next((each for each in configs if each.config_name == path), None)
    if config:
        splits = config.splits(data)
        matched = sorted({file for each in splits.values() for file in each})
        names = ["train"] if "train" in splits else [name for name in splits if not mentions_evaluation(name)]
        chosen = sorted({file for name in names for file in splits[name]})
        if "data_files" not in config.model_fields_set:
            chosen = [file for file in matched if not is_evaluation_file(file.removeprefix(config.data_dir))]
    else:
        matched = [file for file in data if _is_under(file, path)]
        chosen = [file for file in matched if not is_evaluation_file(file)]
    if not matched:
        raise UserError(f"{source} matches no file. The data set has {_some_of(files)}.")
    if not chosen and not mentions_evaluation(path):
        raise UserError(f"{source} has only evaluation splits: {_some_of(matched)}. To train on one, name its files.")
    if chosen and (left_out := sorted(set(matched) - set(chosen))):
        say(f"{source}: files outside the training split are left out: {_some_of(left_out)}")
    return chosen or matched


def _default_config(source: str, configs: list[CardConfig]) -> CardConfig:
    marked = [each for each in configs if each.default] or [each for each in configs if each.config_name == "default"]
    if marked or len(configs) == 1:
        return (marked or configs)[0]
    names = [config.config_name for config in configs]
    raise UserError(
        f"{source} has {len(names):,} configs and no default one: {_some_of(names)}. "
        f"Name one, as in {source.rstrip('/')}/{names[0]}."
    )


def _is_under(file: str, path: str) -> bool:
    return not path or file.startswith(f"{path}/") or fnmatchcase(file, path.replace("**/", "*"))


def _some_of(names: list[str]) -> str:
    more = len(names) - LISTED_NAMES
    return ", ".join(names[:LISTED_NAMES]) + (f" and {more:,} more" if more > 0 else "")
