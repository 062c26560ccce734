"""A model on the Hub that cannot do what is asked of it is refused before anything but its config is fetched."""

import json

import pytest

from bert_cli.commands.models.fill_mask import print_guesses
from bert_core.errors import UserError
from bert_core.settings.options import resolve_settings
from bert_core.workspace import Workspace
from bert_pipeline.plan.plan import make_plan
from bert_pipeline.plan.request import Request
from bert_pipeline.plan.task_choice import model_to_score
from tests.support.hub import Hub

NAME = "org/model"
USES = {
    "adapt": lambda home: make_plan(
        Request(resolve_settings("adapt", "evaluate.tasks=[]", init_from=NAME), Workspace(home))
    ),
    "evaluate": lambda home: model_to_score(NAME, Workspace(home)),
    "fill-mask": lambda home: print_guesses(NAME, "a [MASK]", 1, as_json=False),
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setenv("BERT_PIPELINE_HOME", str(tmp_path))
    with Hub() as server:
        server.replace_the_real_one(monkeypatch, tmp_path / "cache")
        yield server


def offer(hub, config):
    hub.repositories[NAME] = {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": b"{}",
        "model.safetensors": b"0",
    }


@pytest.mark.parametrize(
    ("use", "config", "message"),
    [
        *((use, {"model_type": "roberta", "is_decoder": True}, "set up as a decoder") for use in USES),
        *((use, {"model_type": "xlm-roberta", "position_embedding_type": "rotary"}, "is rotary") for use in USES),
        *((use, {"model_type": "vit"}, "is of the family vit") for use in USES),
        ("adapt", {"model_type": "deberta-v2"}, "is of the family deberta-v2. Pre-training takes"),
        ("adapt", {"model_type": "roberta", "max_position_embeddings": 257}, "reads 255 tokens at most"),
        ("fill-mask", {"model_type": "gpt2"}, "no masked-LM head"),
        ("fill-mask", {"model_type": "distilbert", "architectures": ["DistilBertForTokenClassification"]}, "no masked"),
    ],
)
def test_only_the_config_is_fetched(hub, tmp_path, use, config, message):
    offer(hub, config)
    with pytest.raises(UserError, match=message):
        USES[use](tmp_path)
    assert {path.rpartition("/")[2] for _, path, _ in hub.requests} == {"config.json"}


def test_an_encoder_of_another_family_can_still_be_scored(hub, tmp_path):
    offer(hub, {"model_type": "deberta-v2", "position_embedding_type": "relative_key"})
    assert (USES["evaluate"](tmp_path).folder.path / "model.safetensors").is_file()
