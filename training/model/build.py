"""Builds a new transformers model from the settings, or loads one from a folder and checks its weights."""

import logging
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.families import FAMILIES, family_name, token_ids_for
from bert_core.settings import Settings
from corpus.readers.files.small_files import read_json_object
from corpus.samples.masking import log_frequencies
from corpus.tokenizer.files import Vocabulary, load_tokenizer, load_vocabulary
from corpus.tokenizer.new_words import read_new_words
from training.jobs import Start
from training.model.new_vocabulary import with_new_vocabulary
from training.model.sizes import config_of

transformers.logging.disable_progress_bar()
# transformers' load report lists every new or unused head as if that were a fault. `load_model` tells what matters.
logging.getLogger("transformers.modeling_utils").addFilter(lambda record: "LOAD REPORT" not in str(record.msg))


def pretraining_model(settings: Settings, tokenizer: Path, start: Start, token_counts: Path | None = None) -> Any:
    """Returns the model that pre-training starts from. Its weights are the same at every call."""
    torch.manual_seed(settings.train.seed)
    model_class, vocabulary = pretraining_class(settings.samples.objective == "mlm-nsp"), load_vocabulary(tokenizer)
    if start.folder:
        model = load_model(model_class, start.folder.read())
        if start.replaced_tokenizer:
            old = start.replaced_tokenizer.read()
            tokenizers = load_tokenizer(old), load_vocabulary(old), load_tokenizer(tokenizer), vocabulary
            return with_new_vocabulary(model, *tokenizers)
        _add_words(model, {} if start.knows_new_words else read_new_words(tokenizer), vocabulary.size)
        return model
    values = _new_config(settings, start, vocabulary)
    try:
        model = model_class.from_config(transformers.AutoConfig.for_model(**values), dtype=torch.float32)
    except (ValueError, KeyError, TypeError, StrictDataclassError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"transformers cannot build the model: {cause}. Check its config.") from None
    if settings.model.frequency_bias and token_counts and not start.config:
        _start_at_word_frequencies(model, np.load(token_counts), vocabulary)
    return model


def _new_config(settings: Settings, start: Start, vocabulary: Vocabulary) -> dict[str, Any]:
    """Fits the config of a new model to the tokenizer, and to the longest samples if it names no positions."""
    config = start.config or config_of(settings.model)
    config = config | token_ids_for(config, vocabulary.pad, vocabulary.cls, vocabulary.sep)
    family = FAMILIES[family_name(config)]
    config.setdefault("max_position_embeddings", family.first_position(config) + start.longest_sequence(settings))
    config["vocab_size"] = max(vocabulary.size, config.get("vocab_size", 0))
    return config


def pretraining_class(with_pairs: bool) -> Any:
    return transformers.AutoModelForPreTraining if with_pairs else transformers.AutoModelForMaskedLM


def load_model(model_class: Any, folder: Path, *, needs_head: bool = False, **options: Any) -> Any:
    """Loads a model in fp32, and refuses it if an encoder weight is missing, which would be silently random.

    A missing head is made anew, unless `needs_head` is set.
    """
    model, unusable = _load(model_class, folder, **options)
    encoder = "" if model is model.base_model else f"{model.base_model_prefix}."
    if missing := sorted(name for name in unusable if name.startswith(encoder) and "pooler." not in name):
        raise UserError(
            f"The model in {folder} lacks {len(missing)} encoder weights of the shape that its config.json asks for, "
            f"such as {missing[0]}. Check that weights and config belong together."
        )
    if model.get_output_embeddings() is not None and any(map(_is_of_word_head, unusable)):
        if needs_head:
            raise UserError(f"The model in {folder} has no masked-LM head, so it cannot guess words.")
        warn(f"The model in {folder} has no masked-LM head. A new one is trained, so the loss starts high.")
    elif needs_head and unusable:
        raise UserError(f"The model in {folder} lacks {min(unusable)}, so it cannot answer. Fine-tune it first.")
    return model


def load_config(folder: Path) -> Any:
    is_named = "model_type" in read_json_object(folder / "config.json")  # The first BERTs on the Hub name none.
    try:
        if is_named:
            return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return transformers.BertConfig.from_pretrained(folder)
    except (OSError, ValueError, StrictDataclassError) as error:
        raise UserError(f"The model in {folder} cannot be loaded: {str(error).strip().splitlines()[0]}") from None


def pooler_of(folder: Path) -> Any:
    """Returns the trained pooler of the model in `folder`, or None. A masked language model does not load it."""
    encoder, unusable = _load(transformers.AutoModel, folder)
    return None if any(name.startswith("pooler.") for name in unusable) else getattr(encoder, "pooler", None)


def _load(model_class: Any, folder: Path, **options: Any) -> tuple[Any, set[str]]:
    """Returns the model, and the names of its weights that the folder lacks or has in another shape."""
    try:
        if "model_type" not in read_json_object(folder / "config.json"):  # The first BERTs on the Hub name none.
            options = {"config": transformers.BertConfig.from_pretrained(folder, **options)}
        model, report = model_class.from_pretrained(
            folder,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            trust_remote_code=False,  # Otherwise transformers would ask at the terminal, where nobody may answer.
            **options,
        )
    except pickle.UnpicklingError:
        raise UserError(f"The weights in {folder} are not plain tensors, so they are not opened.") from None
    except (OSError, ValueError, RuntimeError, EOFError, ImportError, SafetensorError, StrictDataclassError) as error:
        cause = str(error).strip().partition("\n")[0] or "a file is empty"
        raise UserError(f"The model in {folder} cannot be loaded: {cause}") from None
    return model, {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}


def _is_of_word_head(missing_weight: str) -> bool:
    """Tells whether a weight outside the encoder is in the masked-LM head, whose name differs by family."""
    return ".pooler." not in missing_weight and not missing_weight.startswith("cls.seq_relationship.")


@torch.no_grad()
def _start_at_word_frequencies(model: Any, token_counts: np.ndarray, vocabulary: Vocabulary) -> None:
    """Sets the output bias to the words' log frequencies, which the first steps would otherwise have to learn."""
    model.get_output_embeddings().bias.copy_(torch.from_numpy(log_frequencies(token_counts, vocabulary)))


@torch.no_grad()
def _add_words(model: Any, pieces_of_words: dict[int, list[int]], size: int) -> None:
    """Grows the vocabulary. A new word starts as the mean of its old pieces, and as likely as the rarest of them."""
    if size > model.config.vocab_size:
        model.resize_token_embeddings(size, mean_resizing=False)
    embeddings, decoder = model.get_input_embeddings(), model.get_output_embeddings()
    for word, pieces in pieces_of_words.items():
        for weight in (embeddings.weight, decoder.weight):
            weight[word] = weight[pieces].mean(0)
        if decoder.bias is not None:
            decoder.bias[word] = decoder.bias[pieces].min()
