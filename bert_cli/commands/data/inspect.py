"""Implements `bert-pipeline inspect`, which describes a run, a checkpoint or a set of shards."""

import json
from pathlib import Path
from typing import Any

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core.errors import DamagedOutput, UserError
from bert_core.families import Family, family_of
from bert_core.settings.value_types import refuse_credentials
from bert_core.storage.manifest import MANIFEST
from bert_core.storage.record import RECORD, STATE, RunRecord
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from corpus.formats.describe import describe_shards
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import shards_at

SHOWN_VALUES = 16


def inspect_path(path: str, vocab: str | None, as_json: bool) -> None:
    refuse_credentials(path, "PATH")
    folder = Path(path).expanduser()
    if (folder / RECORD).is_file():
        found = _run(folder)
    elif (folder / STATE).is_file() and (folder / MANIFEST).is_file():
        found = _checkpoint(folder)
    else:
        with showing_progress(Workspace.current().log_file):
            found = describe_shards(shards_at(path), Lexicon.named(vocab) if vocab else None)
    if as_json:
        summary.print_json(found)
        return
    shown = {name: value for name, value in found.items() if name not in ("files", "settings", "curve")}
    rows = [(name.replace("_", " ").capitalize(), _text(value)) for name, value in shown.items() if value or value == 0]
    if found.get("token_id_sum", 0) is None:
        rows.append(("Ids", "unknown, since the shards hold word pieces. Give their vocabulary with --vocab"))
    summary.print_rows(rows)


def _run(folder: Path) -> dict[str, Any]:
    try:
        record = RunRecord.read(folder)
    except (ValueError, AttributeError):
        raise UserError(f"{folder / RECORD} is damaged, or no record of a run.") from None
    return {
        "format": "run",
        "name": record.name,
        "recipe": record.settings.get("recipe"),
        "state": "unfinished" if record.holds_pins else "finished",
        "corpus": record.settings.get("corpus", {}).get("sources"),
        "outputs": record.outputs,
        "settings": record.settings,
    }


def _checkpoint(folder: Path) -> dict[str, Any]:
    try:
        Output.open(folder).verify()
    except DamagedOutput as damage:
        raise UserError(f"{damage}.") from None
    state, config = (json.loads((folder / name).read_bytes()) for name in (STATE, "config.json"))
    family, facts = family_of(config) or Family(), ("model_type", "num_hidden_layers", "hidden_size", "vocab_size")
    return {
        "format": "checkpoint",
        "model": {name: config.get(family.key(name)) for name in facts},
        **{name: state.get(name) for name in ("step", "samples", "tokens", "best_step", "best_loss", "curve")},
        "settings": state.get("identity"),
    }


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_text(each)}" for name, each in value.items())
    if isinstance(value, list):
        shown = "  ".join(map(_text, value[:SHOWN_VALUES]))
        return f"{shown}  … ({len(value):,} in all)" if len(value) > SHOWN_VALUES else shown
    return f"{value:,}" if isinstance(value, int) else str(value)
