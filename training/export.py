"""Writes a plain Hugging Face folder, which loads with no code of ours."""

import json
import shutil
from pathlib import Path
from typing import Any

import transformers
from safetensors import safe_open

from bert_core.errors import UserError
from bert_core.files import write_json
from bert_core.manifest import Counters
from corpus.tokenizer import CONFIG_FILE, TOKENIZER_FILE
from training.checkpoints import MODEL, open_checkpoint
from training.jobs import MODEL as EXPORTED
from training.jobs import UntrainedJob
from training.model.build import load_model, pretraining_class, pretraining_model


def export_checkpoint(checkpoint: Path, folder: Path, tokenizer: Path | None = None) -> Any:
    """Returns the model, whole and on the CPU, however it was sharded in training."""
    open_checkpoint(checkpoint)
    places = [tokenizer, checkpoint, checkpoint.parent.with_suffix("") / EXPORTED]  # the last is its run's model
    if not (tokenizer := next((place for place in places if place and (place / TOKENIZER_FILE).is_file()), None)):
        raise UserError(f"{checkpoint} holds no tokenizer. Finish its run, and the run's own is used.")
    with safe_open(checkpoint / MODEL, "pt") as weights:
        names = weights.keys()
    if "classifier.weight" in names:
        model = load_model(transformers.AutoModelForSequenceClassification, checkpoint)
    else:
        model = load_model(pretraining_class("cls.seq_relationship.weight" in names), checkpoint)
    export(model, tokenizer, folder)
    return model


def export_untrained(job: UntrainedJob) -> Counters:
    """With the very weights that training starts from."""
    job.fetch(job.tokenizer, job.token_counts)
    model = pretraining_model(job.settings, job.tokenizer, job.start, job.token_counts)
    export(model, job.tokenizer, job.folder / EXPORTED)
    return {}


def export(model: Any, tokenizer: Path, folder: Path) -> None:
    model.save_pretrained(folder)
    shutil.copyfile(tokenizer / TOKENIZER_FILE, folder / TOKENIZER_FILE)
    segments = ["token_type_ids"] if model.config.model_type != "modernbert" else []
    for_this_model = {
        "model_max_length": model.config.max_position_embeddings,
        "model_input_names": ["input_ids", *segments, "attention_mask"],
    }
    write_json(folder / CONFIG_FILE, json.loads((tokenizer / CONFIG_FILE).read_bytes()) | for_this_model)
