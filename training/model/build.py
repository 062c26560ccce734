"""Makes a new model, or loads one."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from bert_core.errors import UserError
from bert_core.settings import ModelSettings, Settings
from corpus.tokenizer import Vocabulary

transformers.logging.disable_progress_bar()


def pretraining_model(settings: Settings, vocabulary: Vocabulary, start_from: Path | None = None) -> Any:
    torch.manual_seed(settings.train.seed)
    with_pairs = settings.samples.objective == "mlm-nsp"
    model_class: Any = transformers.AutoModelForPreTraining if with_pairs else transformers.AutoModelForMaskedLM
    if start_from:
        return load_model(model_class, start_from)
    make_config = _bert_config if settings.model.architecture == "bert" else _modernbert_config
    return model_class.from_config(make_config(settings.model, vocabulary, max(512, settings.samples.length)))


def load_model(model_class: Any, folder: Path, **options: Any) -> Any:
    """Heads may be new. An encoder weight that the folder lacks would be silently random, so it is an error."""
    try:
        model, report = model_class.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"The model in {folder} cannot be loaded: {str(error).splitlines()[0]}") from None
    unusable = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    encoder = f"{model.base_model_prefix}."
    if missing := sorted(name for name in unusable if name.startswith(encoder) and ".pooler." not in name):
        raise UserError(
            f"The model in {folder} lacks {len(missing)} encoder weights of the shape that its config.json asks for, "
            f"such as {missing[0]}. Check that weights and config belong together."
        )
    return model


def _sizes(model: ModelSettings, vocabulary: Vocabulary, positions: int) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary.size,
        "pad_token_id": vocabulary.pad,
        "max_position_embeddings": positions,
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden_size,
        "num_attention_heads": model.head_count,
    }


def _bert_config(model: ModelSettings, vocabulary: Vocabulary, positions: int) -> Any:
    return transformers.BertConfig(
        **_sizes(model, vocabulary, positions),
        intermediate_size=model.intermediate_size or 4 * model.hidden_size,
        hidden_dropout_prob=model.dropout,
        attention_probs_dropout_prob=model.attention_dropout,
    )


def _modernbert_config(model: ModelSettings, vocabulary: Vocabulary, positions: int) -> Any:
    return transformers.ModernBertConfig(
        **_sizes(model, vocabulary, positions),
        intermediate_size=model.intermediate_size or 3 * model.hidden_size // 2,
        embedding_dropout=model.dropout,
        mlp_dropout=model.dropout,
        attention_dropout=model.attention_dropout,
        cls_token_id=vocabulary.cls,
        sep_token_id=vocabulary.sep,
        bos_token_id=vocabulary.cls,
        eos_token_id=vocabulary.sep,
        classifier_pooling="mean",  # without pairs, nothing trains the state of [CLS] to sum up its sequence
    )
