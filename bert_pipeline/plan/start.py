"""Holds a given model, or a given config, against the run's settings before any work is done."""

from pathlib import Path
from typing import Any, get_args

from bert_core.errors import UserError
from bert_core.files import json_digest
from bert_core.hub import OLD_WEIGHTS
from bert_core.settings import ArchitectureName, Settings
from bert_core.storage.store import Output, Store
from corpus.readers.files.small_files import read_json_object
from corpus.tokenizer.files import TOKENIZER_FILE, load_tokenizer
from corpus.tokenizer.importing import VOCABULARY_FILE, import_tokenizer
from training.jobs import Start

SIZE_KEYS = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")


def check_start(settings: Settings, folder: Path | None, tokenizer: Output | None, store: Store) -> Start:
    if settings.model.config:
        config = read_model_config(Path(settings.model.config).expanduser().absolute())
        check_config(config, settings.model.config, settings)
        return Start(config=config, digest=json_digest(config), positions=config.get("max_position_embeddings"))
    if not folder or not tokenizer:
        return Start()

    name, config = str(settings.model.init_from), read_json_object(folder / "config.json")
    check_config(config, name, settings)
    if tokenizer.counters["size"] > config.get("vocab_size", tokenizer.counters["size"]):
        raise UserError(f"The tokenizer has more tokens than {name} has. Leave out --tokenizer to use the model's own.")
    if settings.tokenizer.source and any((folder / file).is_file() for file in (TOKENIZER_FILE, VOCABULARY_FILE)):
        own = load_tokenizer(import_tokenizer(store, str(folder)).folder).get_vocab()
        if not own.items() <= load_tokenizer(tokenizer.folder).get_vocab().items():
            raise UserError(f"The tokenizer has other ids than {name} learned. Leave out --tokenizer to use its own.")
    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob(OLD_WEIGHTS))
    if not weights:
        raise UserError(f"{name} holds no weights. Check --init-from.")
    digest = json_digest([config, list(store.digests_of(weights).values())])
    return Start(folder=folder, digest=digest, positions=config.get("max_position_embeddings"))


def read_model_config(file: Path) -> dict[str, Any]:
    """Google's `bert_config.json`, NVIDIA's and Habana's variants of it, or transformers' `config.json`."""
    config = read_json_object(file / "config.json" if file.is_dir() else file)
    for key in [*SIZE_KEYS, *config.keys() & {"vocab_size", "max_position_embeddings", "type_vocab_size"}]:
        if type(config.get(key)) is not int or config[key] < 1:
            raise UserError(f"{file} is no model's config: it needs {key}, as a whole number above 0.")
    for key, value in config.items():
        is_fraction = key == "initializer_range" or key.endswith(("_dropout", "_dropout_prob"))
        if is_fraction and key != "classifier_dropout" and not (type(value) in (int, float) and 0 <= value < 1):
            raise UserError(f"In {file}, {key} must be a number from 0 to below 1.")
    if config["hidden_size"] % config["num_attention_heads"]:
        raise UserError(f"In {file}, hidden_size is no multiple of num_attention_heads.")
    if config.get("model_type") == "modernbert" and config["hidden_size"] // config["num_attention_heads"] % 2:
        raise UserError(f"In {file}, a head's size is odd, and rotary positions turn pairs of dimensions.")
    config = {key: value for key, value in config.items() if not key.endswith("attn_implementation")}  # we have ours
    is_pre_norm = config.pop("layer_norm_large_model", False)  # Habana's name for it
    return {"model_type": "megatron-bert" if is_pre_norm else "bert"} | config


def check_config(config: dict[str, Any], name: str, settings: Settings) -> None:
    kind, with_pairs = config.get("model_type", "bert"), settings.samples.objective == "mlm-nsp"
    if kind not in get_args(ArchitectureName):
        raise UserError(f"{name} is a {kind} model. Pre-training takes a BERT or a ModernBERT.")
    if config.get("is_decoder") or config.get("position_embedding_type", "absolute") not in ("absolute", "sans_pos"):
        raise UserError(f"{name} is a decoder or has relative positions. Pre-training takes a plain BERT encoder.")
    if with_pairs and kind == "modernbert":
        raise UserError(f"{name} is a ModernBERT, which has no next-sentence head. Set samples.objective=mlm.")
    if with_pairs and config.get("type_vocab_size", 2) < 2:
        raise UserError(f"{name} has no second segment, which pairs need. Set samples.objective=mlm.")
    longest = max(phase.samples.length for phase in settings.phases)
    if longest > config.get("max_position_embeddings", longest):
        raise UserError(f"{name} reads {config['max_position_embeddings']} tokens at most. Lower samples.length.")
