"""The families' facts, held against transformers' own configs and models."""

from typing import get_args

import pytest
import torch
import transformers

from bert_core.errors import UserError
from bert_core.families import FAMILIES, FamilyName, longest_sequence, reads_segments
from bert_core.settings import ModelSettings
from bert_pipeline.plan.start_model import check_config
from tests.support.prepared import tiny_settings
from training.model.build import pretraining_class
from training.model.families import ARCHITECTURES
from training.model.sizes import ModelShape, config_of


def test_every_family_has_its_facts_and_a_forward_pass():
    assert set(get_args(FamilyName)) == set(FAMILIES) == set(ARCHITECTURES)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_facts_are_those_of_the_model_that_transformers_builds(name):
    settings = ModelSettings(architecture=name, layers=5, hidden_size=512, attention_dropout=0.25)
    planned = config_of(settings) | {"vocab_size": 60_000, "max_position_embeddings": 64}
    config = transformers.AutoConfig.for_model(**planned)
    with torch.device("meta"):
        model = pretraining_class(FAMILIES[name].has_next_sentence_head).from_config(config)
    weights = " ".join(model.state_dict())

    assert ModelShape.of(planned) == ModelShape.of(config.to_dict())
    assert ModelShape.of(planned).weights == pytest.approx(model.num_parameters(), rel=0.02)
    assert FAMILIES[name].has_next_sentence_head == ("seq_relationship" in weights)
    segments = getattr(model.base_model.embeddings, "token_type_embeddings", None)
    assert reads_segments(config.to_dict()) == (segments is not None and segments.num_embeddings > 1)


def test_distilberts_sizes_are_read_under_their_own_names():
    shape = ModelShape.of(transformers.DistilBertConfig().to_dict())
    assert (shape.layers, shape.width, shape.heads, shape.feed_forward) == (6, 768, 12, 3072)


def test_robertas_positions_start_after_the_padding_id():
    config = transformers.RobertaConfig(max_position_embeddings=33).to_dict()
    assert longest_sequence(config) == 31
    with pytest.raises(UserError, match="reads 31 tokens at most"):
        check_config(config, "it", tiny_settings("samples.objective=mlm", "samples.length=32"))


@pytest.mark.parametrize(
    ("config", "expected"), [({}, False), ({"type_vocab_size": 1}, False), ({"type_vocab_size": 2}, True)]
)
def test_a_foreign_model_reads_segments_only_if_its_config_says_so(config, expected):
    assert reads_segments({"model_type": "electra", **config}) is expected
