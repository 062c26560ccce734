"""Writes a model as a plain Hugging Face folder, which transformers 4 and 5 load with no code of ours."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers
from safetensors import safe_open
from tokenizers import Tokenizer

from bert_core.errors import UserError
from bert_core.families import longest_sequence, missing_for_transformers_4, reads_segments
from bert_core.files import write_json
from corpus.tokenizer.files import CONFIG_FILE, ROBERTA_SPECIALS, TOKENIZER_CLASS, TOKENIZER_FILE
from training.engine.checkpoints import WEIGHTS_FILE, open_checkpoint
from training.jobs import MODEL
from training.model.build import load_model, pretraining_class
from training.model.pooling import keep_pooling


def export_checkpoint(checkpoint: Path, folder: Path) -> Any:
    """Exports a checkpoint's model, and returns it."""
    state = open_checkpoint(checkpoint)
    model_of_run = checkpoint.parent.with_suffix("") / MODEL  # Older checkpoints hold no tokenizer.
    places = [checkpoint, model_of_run]
    if not (tokenizer := next((place for place in places if (place / TOKENIZER_FILE).is_file()), None)):
        raise UserError(f"{checkpoint} holds no tokenizer. Finish its run, and the run's own is used.")
    export(model := model_of_checkpoint(checkpoint), tokenizer, folder, state.row_length)
    keep_pooling(checkpoint, folder)
    return model


def model_of_checkpoint(checkpoint: Path) -> Any:
    """Loads a verified checkpoint's model, whole and on the CPU, however it was sharded in training."""
    with safe_open(checkpoint / WEIGHTS_FILE, "pt") as weights:
        names = weights.keys()
    if any(name.startswith("classifier.") for name in names):
        return load_model(transformers.AutoModelForSequenceClassification, checkpoint)
    if any(name.startswith("embeddings.") for name in names):  # An embedder has no head, so its names have no prefix.
        return load_model(transformers.AutoModel, checkpoint)
    return load_model(pretraining_class("cls.seq_relationship.weight" in names), checkpoint)


def export(model: Any, tokenizer: Path, folder: Path, length: int | None = None) -> None:
    """Writes a model, and the tokenizer whose files are in the folder `tokenizer`, into `folder`.

    `length` is where fine-tuning cut its rows. Without it, the tokenizer allows all of the model's positions.
    """
    model.save_pretrained(folder)
    config = json.loads((config_file := folder / "config.json").read_bytes())
    if missing := missing_for_transformers_4(config):
        write_json(config_file, config | missing)
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(config_file, weights)  # safetensors ignores the umask.

    options = json.loads((tokenizer / CONFIG_FILE).read_bytes())
    if (tokenizer / TOKENIZER_FILE).is_file():
        shutil.copyfile(tokenizer / TOKENIZER_FILE, folder / TOKENIZER_FILE)
        if ROBERTA_SPECIALS.items() <= options.items():
            options |= _roberta_options(json.loads((tokenizer / TOKENIZER_FILE).read_bytes()))
    segments = ["token_type_ids"] if reads_segments(config) else []
    for_this_model = {
        "model_max_length": length or longest_sequence(config),
        "model_input_names": ["input_ids", *segments, "attention_mask"],
    }
    write_json(folder / CONFIG_FILE, options | for_this_model)


def _roberta_options(definition: dict[str, Any]) -> dict[str, Any]:
    """Names RoBERTa's own class where it rebuilds the same tokenizer, since only that class heeds `add_prefix_space`.

    Code that tags words passes this option. The class would lose new words, which need `ignore_merges`.
    """
    options = {"bos_token": ROBERTA_SPECIALS["cls_token"], "eos_token": ROBERTA_SPECIALS["sep_token"]}
    splitter = definition["pre_tokenizer"] or {}
    is_byte_level = splitter.get("type") == "ByteLevel" and splitter.get("use_regex") and not definition["normalizer"]
    if is_byte_level and definition["model"].get("ignore_merges") is False:
        return options | {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": splitter["add_prefix_space"]}
    return options


def export_with_loaded_tokenizer(model: Any, tokenizer: Any, folder: Path, length: int) -> None:
    """Exports with a transformers tokenizer, whose own `save_pretrained` names a class that version 4 lacks."""
    with tempfile.TemporaryDirectory() as name:
        files = Path(name)
        if tokenizer.is_fast:
            backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
            backend.no_truncation()  # A tokenizer remembers the options of its last call.
            backend.no_padding()
            backend.save(str(files / TOKENIZER_FILE))
            options = {"tokenizer_class": TOKENIZER_CLASS, "split_special_tokens": tokenizer.split_special_tokens}
            write_json(files / CONFIG_FILE, options | tokenizer.special_tokens_map)
        else:  # A tokenizer that is written in Python, as for Japanese, needs its own class and files.
            tokenizer.save_pretrained(folder)
            files = folder
        export(model, files, folder, length)
