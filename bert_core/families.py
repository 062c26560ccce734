"""The facts of each model family that can be pre-trained, for checking settings and planning a run without torch.

Every `config` here is the content of a transformers `config.json`. A family's forward pass is in
`training/model/families`.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

Config = Mapping[str, Any]
FamilyName = Literal["bert", "megatron-bert", "modernbert", "roberta", "xlm-roberta", "distilbert"]
"""The setting `model.architecture` can build a new model of these families."""


class Family:
    """The facts that most encoders share. A family's subclass states where it differs."""

    title: str
    has_next_sentence_head = False
    has_segment_embeddings = True
    feed_forward_ratio = 4.0
    """A new model's feed-forward layer is this many times as wide as its hidden states."""
    feed_forward_matrices = 2
    renamed_keys: ClassVar[dict[str, str]] = {}
    """Maps a key of BERT's config to this family's key for the same value."""
    dropout_keys: tuple[str, ...] = ("hidden_dropout_prob",)
    """These config keys set the dropout everywhere but in attention."""
    cls_id_keys: tuple[str, ...] = ()
    sep_id_keys: tuple[str, ...] = ()
    """These config keys must hold the tokenizer's ids of `[CLS]` and `[SEP]`."""

    def key(self, berts_key: str) -> str:
        """Returns this family's config key for the value that BERT's config has under `berts_key`."""
        return self.renamed_keys.get(berts_key, berts_key)

    def first_position(self, config: Config) -> int:
        """Returns the row of the position embeddings that a sequence's first token takes."""
        return 0

    def attention_windows(self, config: Config) -> list[int | None]:
        """Returns, for each layer, how many tokens a token attends to on each side, or None if it attends to all."""
        return [None] * int(config[self.key("num_hidden_layers")])

    def extra_config(self, local_attention: int | None) -> dict[str, Any]:
        """Returns the entries of a new model's config that only this family has."""
        return {}

    def config_problem(self, config: Config) -> str | None:
        """Says why this family cannot be built with these sizes, or returns None if it can."""
        return None

    def missing_for_transformers_4(self, config: Config) -> dict[str, Any]:
        """Returns the entries that transformers 4 needs, and that a config written by transformers 5 lacks."""
        return {}


class BertFamily(Family):
    title = "BERT"
    has_next_sentence_head = True


class MegatronBertFamily(BertFamily):
    title = "Megatron-BERT"


class RobertaFamily(Family):
    title = "RoBERTa"
    cls_id_keys = ("bos_token_id",)
    sep_id_keys = ("eos_token_id",)

    def first_position(self, config: Config) -> int:
        return int(config.get("pad_token_id", 1)) + 1

    def extra_config(self, local_attention: int | None) -> dict[str, Any]:
        return {"type_vocab_size": 1}


class XlmRobertaFamily(RobertaFamily):
    title = "XLM-R"


class DistilBertFamily(Family):
    title = "DistilBERT"
    has_segment_embeddings = False
    renamed_keys: ClassVar = {
        "hidden_size": "dim",
        "intermediate_size": "hidden_dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "attention_probs_dropout_prob": "attention_dropout",
    }
    dropout_keys = ("dropout",)


class ModernBertFamily(Family):
    title = "ModernBERT"
    has_segment_embeddings = False
    feed_forward_ratio = 1.5
    feed_forward_matrices = 3  # The third is the gate.
    renamed_keys: ClassVar = {"attention_probs_dropout_prob": "attention_dropout"}
    dropout_keys = ("embedding_dropout", "mlp_dropout")
    cls_id_keys = ("cls_token_id", "bos_token_id")
    sep_id_keys = ("sep_token_id", "eos_token_id")

    def attention_windows(self, config: Config) -> list[int | None]:
        window = config.get("local_attention", 128) // 2
        if kinds := config.get("layer_types"):
            return [window if kind == "sliding_attention" else None for kind in kinds]
        period = config.get("global_attn_every_n_layers") or 3
        return [window if number % period else None for number in range(config["num_hidden_layers"])]

    def extra_config(self, local_attention: int | None) -> dict[str, Any]:
        # Without pairs, nothing trains the state of [CLS] to sum up its sequence, so classifiers take the mean.
        return {"local_attention": local_attention or 128, "classifier_pooling": "mean"}

    def config_problem(self, config: Config) -> str | None:
        if config["hidden_size"] // config["num_attention_heads"] % 2:
            return "a head's size is odd, and rotary positions turn pairs of dimensions"
        return None

    def missing_for_transformers_4(self, config: Config) -> dict[str, Any]:
        """Version 4 ignores `rope_parameters` and `layer_types`, and would silently use its own defaults."""
        if "rope_parameters" not in config:
            return {}
        rope, kinds = config["rope_parameters"], config["layer_types"]
        later_global_layers = (number for number, kind in enumerate(kinds) if number and kind == "full_attention")
        values = {
            "global_rope_theta": rope["full_attention"]["rope_theta"],
            "local_rope_theta": rope["sliding_attention"]["rope_theta"],
            "global_attn_every_n_layers": next(later_global_layers, max(3, len(kinds))),
        }
        defaults = {"global_rope_theta": 160_000, "local_rope_theta": 10_000, "global_attn_every_n_layers": 3}
        return {key: value for key, value in values.items() if key not in config and value != defaults[key]}


FAMILIES: dict[str, Family] = {
    "bert": BertFamily(),
    "megatron-bert": MegatronBertFamily(),
    "modernbert": ModernBertFamily(),
    "roberta": RobertaFamily(),
    "xlm-roberta": XlmRobertaFamily(),
    "distilbert": DistilBertFamily(),
}
"""The keys are transformers' `model_type`."""


def family_name(config: Config) -> str:
    """Returns the `model_type`. The first BERTs name none, and Habana's configs mark Megatron's layers with a flag."""
    return str(config.get("model_type", "megatron-bert" if config.get("layer_norm_large_model") else "bert"))


def family_of(config: Config) -> Family | None:
    """Returns None for a model of any other family, which can be evaluated but not pre-trained."""
    return FAMILIES.get(family_name(config))


def token_ids_for(config: Config, pad: int, cls: int, sep: int) -> dict[str, int]:
    """Returns the entries of a model's config that must hold these ids of its tokenizer."""
    family = FAMILIES[family_name(config)]
    return {"pad_token_id": pad} | dict.fromkeys(family.cls_id_keys, cls) | dict.fromkeys(family.sep_id_keys, sep)


def reads_segments(config: Config) -> bool:
    """Tells whether a model has embeddings that tell the two texts of a pair apart."""
    if family := family_of(config):
        return family.has_segment_embeddings and bool(config.get("type_vocab_size", 2) > 1)
    return bool(config.get("type_vocab_size", 0) > 1)


def longest_sequence(config: Config) -> int | None:
    """Returns how many tokens a model can read, or None if its config does not say."""
    positions, family = config.get("max_position_embeddings"), family_of(config)
    return positions - family.first_position(config) if positions and family else positions


def missing_for_transformers_4(config: Config) -> dict[str, Any]:
    """Returns the entries that transformers 4 needs, and that a config written by transformers 5 lacks."""
    return family.missing_for_transformers_4(config) if (family := family_of(config)) else {}
