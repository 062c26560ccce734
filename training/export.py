"""Writes a plain Hugging Face folder, which loads with no code of ours."""

import json
import shutil
from pathlib import Path
from typing import Any

from bert_core.files import write_json
from corpus.tokenizer import CONFIG_FILE, TOKENIZER_FILE


def export(model: Any, tokenizer: Path, folder: Path) -> None:
    model.save_pretrained(folder)
    shutil.copyfile(tokenizer / TOKENIZER_FILE, folder / TOKENIZER_FILE)
    segments = ["token_type_ids"] if model.config.model_type == "bert" else []
    for_this_model = {
        "model_max_length": model.config.max_position_embeddings,
        "model_input_names": ["input_ids", *segments, "attention_mask"],
    }
    write_json(folder / CONFIG_FILE, json.loads((tokenizer / CONFIG_FILE).read_bytes()) | for_this_model)
