"""How an encoder's states become one vector for a text, as sentence-transformers stores it. This loads no torch."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from bert_core.errors import UserError
from bert_core.families import longest_sequence
from bert_core.files import write_json
from bert_core.hub import MODULES, PROMPTS, TEXT_OPTIONS, copy_files, pooling_files
from corpus.readers.files.small_files import read_json_object
from corpus.tokenizer.files import CONFIG_FILE

MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Each way of pooling has a name, and in older configs a flag. Several are concatenated in this order."""
LONGEST_TEXT = 512
"""A new embedder reads at most this many tokens, even if its encoder has more positions."""


@dataclass(frozen=True)
class Pooling:
    """The defaults are those of a model that has no pooling of its own."""

    modes: tuple[str, ...] = ("mean",)
    dense_layers: tuple[Path, ...] = ()
    """These are the folders of the linear layers that follow the pooling."""
    normalizes: bool = True
    length: int = LONGEST_TEXT
    lowercases: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    """These texts stand before a `query`, before a `document`, and before any other `text`."""

    @classmethod
    def of(cls, folder: Path | None) -> Self:
        """Reads the pooling of the model in `folder`, or returns the defaults if it has none."""
        if not (folder and pooling_files(folder)):
            return cls()
        try:
            return cls._read(folder)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"The {MODULES} in {folder}, or a file that it names, is damaged.") from None

    @classmethod
    def _read(cls, folder: Path) -> Self:
        listed = json.loads((folder / MODULES).read_bytes())
        modules = [(each["type"].rpartition(".")[2], folder / each["path"]) for each in listed]
        kinds = [kind for kind, _ in modules]
        dense = tuple(path for kind, path in modules if kind == "Dense")
        if kinds != ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * ("Normalize" in kinds)]:
            raise UserError(
                f"The model in {folder} has the modules {', '.join(kinds)}. An embedder here is a Transformer and a "
                "Pooling, which Dense layers and a Normalize may follow."
            )
        config, options = read_json_object(modules[1][1] / "config.json"), _optional(folder / TEXT_OPTIONS)
        given = config.get("pooling_mode") or [
            name for name, flag in MODES.items() if config.get(f"pooling_mode_{flag}")
        ]
        modes, prompts = (given,) if isinstance(given, str) else tuple(given) or ("mean",), _prompts(folder)
        if not set(modes) <= MODES.keys() or (any(prompts.values()) and config.get("include_prompt") is False):
            raise UserError(f"The model in {folder} pools in a way that is not supported: {json.dumps(config)}.")
        return cls(modes, dense, "Normalize" in kinds, _length(folder), bool(options.get("do_lower_case")), prompts)

    def prepared(self, text: str, role: str) -> str:
        """Returns a `query`, a `document` or any other `text` as the tokenizer is to get it."""
        text = self.prompts.get(role, "") + text
        return text.lower() if self.lowercases else text


def keep_pooling(source: Path, target: Path) -> None:
    """Gives the model in `target` the pooling of the one in `source`, if that has any."""
    if files := pooling_files(source):
        copy_files(files, source, target)
        options = _optional(source / TEXT_OPTIONS)
        if not options.get("max_seq_length"):  # It stood in the tokenizer's config, which the target has its own of.
            positions = longest_sequence(read_json_object(source / "config.json")) or LONGEST_TEXT
            write_json(target / TEXT_OPTIONS, options | {"max_seq_length": min(_length(source), positions)})


def write_mean_pooling(target: Path, width: int, length: int) -> None:
    """Writes the default pooling, in the form that every release of sentence-transformers reads."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (kind, path) in enumerate(paths.items())
    ]
    write_json(target / MODULES, modules)
    write_json(target / "1_Pooling/config.json", {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True})
    write_json(target / TEXT_OPTIONS, {"max_seq_length": length, "do_lower_case": False})


def _length(folder: Path) -> int:
    """Returns where sentence-transformers cuts a text, unless the model has fewer positions than that."""
    own = _optional(folder / TEXT_OPTIONS).get("max_seq_length")
    return int(own or _optional(folder / CONFIG_FILE).get("model_max_length") or LONGEST_TEXT)


def _prompts(folder: Path) -> dict[str, str]:
    config = _optional(folder / PROMPTS)
    prompts = config.get("prompts") or {}
    default = prompts.get(config.get("default_prompt_name")) or ""
    names = {"query": ["query"], "document": ["document", "passage", "corpus"], "text": []}
    return {role: next(filter(None, map(prompts.get, own)), default) for role, own in names.items()}


def _optional(file: Path) -> dict[str, Any]:
    return read_json_object(file) if file.is_file() else {}
