import json

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from bert_core.errors import UserError
from bert_core.settings import EvaluateSettings
from corpus.mrpc import read_mrpc
from corpus.tokenizer_import import import_tokenizer
from tasks.report import one_answer_warning
from tests.support import texts
from tests.support.commands import run
from tests.support.prepared import tiny_settings
from training.export import export
from training.finetune import evaluate
from training.jobs import EvaluateJob, Start
from training.model.build import pretraining_model
from training.scores import majority_floor, score


@pytest.fixture
def model(store, tmp_path):
    tokenizer = import_tokenizer(store, str(texts.write_vocabulary(tmp_path))).folder
    export(pretraining_model(tiny_settings(), tokenizer, Start()), tokenizer, tmp_path / "model")
    return tmp_path / "model"


def scores_of(model, **settings):
    task = read_mrpc(texts.write_mrpc(model.parent / "mrpc", train=256))
    return evaluate(
        EvaluateJob(settings=EvaluateSettings(**{"seeds": 1, "epochs": 1} | settings), model=model, task=task)
    )


def test_scores_and_the_floor_of_mrpc():
    assert score(np.array([1, 1, 0, 0, 0]), np.array([1, 0, 1, 1, 0])) == {"accuracy": 0.4, "f1": 0.4}
    assert majority_floor(np.array([1] * 279 + [0] * 129)) == pytest.approx(
        {"accuracy": 0.6838, "f1": 0.8122}, abs=1e-4
    )


def test_a_learnable_task_is_learned(model):
    scores = scores_of(model, seeds=2, epochs=12, learning_rate=5e-3)
    assert scores["accuracy"] > 0.95 > 0.7 > scores["floor"]["accuracy"]
    assert one_answer_warning("mrpc", scores) is None


def test_a_model_with_one_answer_is_called_out(model):
    weights = load_file(model / "model.safetensors")
    weights["bert.pooler.dense.weight"].zero_()
    weights["bert.pooler.dense.bias"].fill_(1)
    save_file(weights, model / "model.safetensors")
    assert "gave one answer" in one_answer_warning("mrpc", scores_of(model, learning_rate=1e-12))


def test_missing_encoder_weights_are_an_error(model):
    weights = load_file(model / "model.safetensors")
    del weights["bert.encoder.layer.1.output.dense.weight"]
    save_file(weights, model / "model.safetensors")
    with pytest.raises(UserError, match=r"lacks 1 encoder weights.*layer\.1\.output\.dense\.weight"):
        scores_of(model)


def test_weights_of_another_shape_are_an_error(model):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"intermediate_size": 8}))
    with pytest.raises(UserError, match="encoder weights"):
        scores_of(model)


def test_a_missing_tokenizer_or_a_cut_file_is_an_error(model):
    for file in model.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match="no tokenizer"):
        scores_of(model)
    (model / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="cannot be loaded"):
        scores_of(model)


def test_the_public_bert_tiny_reaches_its_known_mrpc_accuracy(real_data, tmp_path):
    options = ["--mrpc", real_data / "mrpc", "--seeds", 3, "--epochs", 3, "--learning-rate", 3e-4, "--home", tmp_path]
    mrpc = run("evaluate", "google/bert_uncased_L-2_H-128_A-2", *options, "--json", HF_HUB_OFFLINE="0").json["tasks"][
        "mrpc"
    ]
    assert mrpc["accuracy"] >= 0.72
    assert mrpc["floor"] == pytest.approx({"accuracy": 0.684, "f1": 0.812}, abs=1e-3)
