"""Checks that the model of `--init-from`, or the config of `model.config`, fits the run's settings and tokenizer."""

from pathlib import Path
from typing import Any

from bert_core.cluster.inputs import Input
from bert_core.errors import UserError
from bert_core.events import say
from bert_core.families import FAMILIES, Family, family_name, family_of, longest_sequence, reads_segments
from bert_core.files import json_digest
from bert_core.hub import pooling_files, weights_in
from bert_core.settings import Settings
from bert_core.storage.store import Output, Store
from bert_pipeline.plan.model_support import check_plain_encoder
from corpus.readers.files.small_files import read_json_object
from corpus.tokenizer.files import load_tokenizer, load_vocabulary
from corpus.tokenizer.importing import import_tokenizer
from corpus.tokenizer.vocabulary_files import VOCABULARY_FILES
from training.jobs import Start
from training.model.pooling import Pooling
from training.model.sizes import ModelShape, config_of
from training.optim.rates import EMBEDDERS_RATE, adapting_rate, fine_tuning_rate

SIZE_KEYS = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
EMBEDDERS_START_SHARE = 0.5


def check_start(settings: Settings, folder: Path | None, tokenizer: Output | None, store: Store) -> Start:
    """Returns what training starts from. `folder` is where the model of `--init-from` was found."""
    if settings.model.config:
        config = read_model_config(Path(settings.model.config).expanduser().absolute())
        check_config(config, settings.model.config, settings)
        return Start(config=config, digest=json_digest(config), positions=longest_sequence(config))
    if folder and settings.tokenizer.relearn:
        tokenizer = import_tokenizer(store, str(folder))
    if not folder or not tokenizer:
        return Start()

    name, config = str(settings.model.init_from), read_json_object(folder / "config.json")
    check_config(config, name, settings)
    if tokenizer.counters["size"] > config.get("vocab_size", tokenizer.counters["size"]):
        raise UserError(f"The tokenizer has more tokens than {name} has. Leave out --tokenizer to use the model's own.")
    if settings.tokenizer.source and any((folder / file).is_file() for file in VOCABULARY_FILES):
        own = load_tokenizer(import_tokenizer(store, str(folder)).folder).get_vocab()
        if not own.items() <= load_tokenizer(tokenizer.folder).get_vocab().items():
            raise UserError(f"The tokenizer has other ids than {name} learned. Leave out --tokenizer to use its own.")
    _check_padding_id(config, tokenizer, name)
    if not (weights := weights_in(folder)):
        raise UserError(f"{name} holds no weights. Check --init-from.")
    digest = json_digest([config, list(store.digests_of(weights).values())])
    replaced = Input.of(tokenizer) if settings.tokenizer.relearn else None
    pooling = json_digest(list(store.digests_of(files).values())) if (files := pooling_files(folder)) else None
    if settings.trains_embedder:
        Pooling.of(folder)  # This refuses one that cannot be trained.
    positions = longest_sequence(config)
    return Start(folder=folder, digest=digest, pooling=pooling, positions=positions, replaced_tokenizer=replaced)


def _check_padding_id(config: dict[str, Any], tokenizer: Output, name: str) -> None:
    """In transformers, RoBERTa gives no position to the config's padding id, so no sample may hold that id."""
    if not FAMILIES[family_name(config)].first_position(config):
        return
    vocabulary = load_vocabulary(tokenizer.folder)
    if (padding := config.get("pad_token_id")) in (vocabulary.cls, vocabulary.sep, vocabulary.mask):
        raise UserError(
            f"The config of {name} has pad_token_id {padding}, which its tokenizer puts into every sample. Such a "
            "model counts positions by that id, so check that model and tokenizer belong together."
        )


def planned_shape(settings: Settings, start: Start, vocabulary: int) -> ModelShape:
    """Returns the sizes of the model that will be trained with a tokenizer of `vocabulary` tokens."""
    given = read_json_object(start.folder.path / "config.json") if start.folder else start.config or {}
    config = config_of(settings.model) | given
    kept = 0 if start.replaced_tokenizer else given.get("vocab_size", 0)
    return ModelShape.of(config | {"vocab_size": max(vocabulary, kept)})


def fitted_to_start(settings: Settings, start: Start) -> Settings:
    """Gives training the rate for the model's width, if the recipe leaves it open.

    A model that is an embedder already has much to lose, so it gets a low rate and no more passes than were asked for,
    and is averaged with its start.
    """
    rule = fine_tuning_rate if settings.is_finetuning else adapting_rate
    changes: dict[str, float | None] = {}
    if settings.trains_embedder and start.pooling:
        if settings.train.min_tokens:
            say("The model is an embedder already, so train.min_tokens does not apply. For more, raise train.epochs.")
        changes = {"min_tokens": None, "learning_rate": settings.train.learning_rate or EMBEDDERS_RATE}
        if settings.train.start_share is None:
            changes["start_share"] = EMBEDDERS_START_SHARE
    elif not settings.train.learning_rate:
        changes = {"learning_rate": rule(planned_shape(settings, start, vocabulary=0).width)}
    return settings.model_copy(update={"train": settings.train.model_copy(update=changes)})


def read_model_config(file: Path) -> dict[str, Any]:
    """Reads Google's `bert_config.json`, NVIDIA's or Habana's variant of it, or transformers' `config.json`."""
    config = read_json_object(file / "config.json" if file.is_dir() else file)
    family = family_of(config) or Family()
    size_keys = list(map(family.key, SIZE_KEYS))
    for key in [*size_keys, *config.keys() & {"vocab_size", "max_position_embeddings", "type_vocab_size"}]:
        if type(config.get(key)) is not int or config[key] < 1:
            raise UserError(f"{file} is no model's config: it needs {key}, as a whole number above 0.")
    for key, value in config.items():
        is_fraction = key == "initializer_range" or key.endswith(("dropout", "_dropout_prob"))
        if is_fraction and key != "classifier_dropout" and not (type(value) in (int, float) and 0 <= value < 1):
            raise UserError(f"In {file}, {key} must be a number from 0 to below 1.")
    width, heads = family.key("hidden_size"), family.key("num_attention_heads")
    if config[width] % config[heads]:
        raise UserError(f"In {file}, {width} is no multiple of {heads}.")
    if problem := family.config_problem(config):
        raise UserError(f"In {file}, {problem}.")
    # The family's name replaces Habana's flag, and training chooses its own attention.
    dropped = ("layer_norm_large_model", "attn_implementation")
    return {"model_type": family_name(config)} | {key: config[key] for key in config if not key.endswith(dropped)}


def check_config(config: dict[str, Any], name: str, settings: Settings) -> None:
    """Refuses a model that cannot be pre-trained, or that cannot read the samples that the settings ask for."""
    if not (family := family_of(config)):
        *others, last = (each.title for each in FAMILIES.values())
        raise UserError(
            f"{name} is of the family {family_name(config)}. Pre-training takes {', '.join(others)} and {last}. "
            "`bert-pipeline evaluate` can fine-tune and score most other encoders."
        )
    check_plain_encoder(config, name)
    with_pairs = settings.samples.objective == "mlm-nsp" and not settings.is_finetuning
    if with_pairs and not family.has_next_sentence_head:
        raise UserError(
            f"{name} is of the {family.title} family, which has no next-sentence head. Set samples.objective=mlm."
        )
    if with_pairs and not reads_segments(config):
        raise UserError(f"{name} has no second segment, which pairs need. Set samples.objective=mlm.")
    limit = longest_sequence(config)
    if (
        limit is not None
        and not settings.trains_embedder
        and limit < max(phase.samples.length for phase in settings.phases)
    ):
        raise UserError(f"{name} reads {limit} tokens at most. Lower samples.length.")
