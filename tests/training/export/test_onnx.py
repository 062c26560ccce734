import json

import numpy as np
import onnx
import pytest
import torch
import transformers

from bert_core import extras
from bert_core.errors import PipelineError, UserError
from bert_core.families import FAMILIES
from bert_core.storage.store import Spec
from bert_pipeline.predictions import predict
from bert_pipeline.serving.export import export_model
from tests.support.any_model import write_any_model
from tests.support.commands import run
from tests.support.toy_tasks import scored, write_collection, write_encoder, write_records, write_task
from training.data.task_rows import length_limit
from training.export import onnx_model
from training.export.huggingface import export_with_loaded_tokenizer
from training.model.build import load_model
from training.prediction.predictor import Predictor

HEADS = [
    transformers.AutoModelForSequenceClassification,
    transformers.AutoModelForTokenClassification,
    transformers.AutoModel,
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_PIPELINE_HOME", str(tmp_path / "home"))


@pytest.mark.slow
@pytest.mark.parametrize(("family", "head"), list(zip(FAMILIES, HEADS * 2, strict=True)))
def test_every_family_gives_the_same_outputs_in_onnx_and_nearly_so_in_int8(family, head, store, tmp_path):
    encoder = write_any_model(tmp_path / "encoder", family, store)
    torch.manual_seed(0)
    model, tokenizer = load_model(head, encoder), transformers.AutoTokenizer.from_pretrained(encoder)
    export_with_loaded_tokenizer(model, tokenizer, source := tmp_path / "source", length_limit(model, tokenizer))
    texts = ["a", "The river runs past the old mill. " * 9, "So it goes on. " * 400]
    rows = [(text.split() if head is HEADS[1] else text, None) for text in texts]
    wanted = Predictor(source).outputs(rows)
    for format, tolerance in (("onnx", 1e-4), ("onnx-int8", 0.1)):
        export_model(str(source), tmp_path / format, format)
        assert np.linalg.norm(Predictor(tmp_path / format).outputs(rows) - wanted) < tolerance * np.linalg.norm(wanted)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pairs", "labels", "tags", "score"])
def test_a_kept_model_is_scored_on_its_dev_set_beside_its_export(kind, store, tmp_path):
    encoder, task = write_encoder(tmp_path / "encoder", store), write_task(tmp_path / kind, kind)
    output = store.build(Spec("evaluate", 0), lambda folder: {kind: scored(encoder, task, folder)})
    comparison = export_model(str(output.folder / "models" / kind), tmp_path / "served", "onnx")
    reported = {name: output.counters[kind][name] for name in output.counters[kind]["floor"]}
    assert comparison.source.scores == pytest.approx(reported, abs=1e-3) == comparison.export.scores
    assert (comparison.agreement, comparison.rows) == (1, 80)


@pytest.mark.slow
def test_the_command_shows_both_side_by_side_and_predict_runs_the_folder(store, tmp_path):
    task = write_task(tmp_path / "toy", "classes")
    accuracy = scored(write_encoder(tmp_path / "encoder", store), task, tmp_path / "scores")["accuracy"]
    source, served = tmp_path / "scores/models/toy", tmp_path / "served"
    (source / "README.md").write_text("# Mine")
    header, before, after, *_ = run(
        "export", source, served, "--format", "onnx-int8", "--task", task
    ).stdout.splitlines()
    assert header.split() == ["Size", "Rows", "a", "second", "Dev", "accuracy", "Dev", "macro", "F1"]
    rows = list(predict(served, task / "dev.jsonl"))
    assert before.split()[-2] == f"{accuracy:.3f}"
    assert after.split()[-2] == f"{np.mean([row['label'] == row['input_label'] for row in rows]):.3f}"
    assert sorted(file.name for file in served.iterdir()) == [
        "README.md",
        "config.json",
        "model.onnx",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    assert "--format onnx-int8" in (served / "README.md").read_text()
    alone = next(iter(predict(served, write_records(tmp_path / "one.jsonl", [{"text": rows[5]["text"]}]))))
    assert alone["score"] == rows[5]["score"]


@pytest.mark.slow
def test_an_embedder_is_scored_on_a_collection(store, tmp_path):
    encoder, collection = write_encoder(tmp_path / "encoder", store), write_collection(tmp_path / "search")
    comparison = export_model(str(encoder), tmp_path / "served", "onnx", str(collection))
    assert comparison.export.scores == pytest.approx(comparison.source.scores, abs=1e-3)
    assert list(json.loads(comparison.model_dump_json())["export"]["scores"]) == [
        "ndcg_at_10",
        "recall_at_100",
        "mrr_at_10",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("has_two_files", [False, True])
def test_int8_multiplies_bytes_and_gives_a_row_the_same_outputs_in_any_batch(
    has_two_files, store, tmp_path, monkeypatch
):
    if has_two_files:
        monkeypatch.setattr(onnx_model, "LARGEST_FILE_BYTES", 0)
    encoder = write_encoder(tmp_path / "encoder", store)
    export_model(str(encoder), served := tmp_path / "served", "onnx-int8")
    assert (served / "model.onnx.data").exists() == has_two_files
    products = [node for node in onnx.load(served / "model.onnx").graph.node if node.op_type == "MatMulInteger"]
    assert len(products) == 6 * transformers.AutoConfig.from_pretrained(encoder).num_hidden_layers
    words = np.random.default_rng(0).choice(["the", "a", "of", "and", "in"], (40, 6))
    texts = [" ".join(own[: 4 + number % 3]) for number, own in enumerate(words)]
    predictor = Predictor(served)
    alone = np.concatenate([predictor.embed([text]) for text in texts])
    assert predictor.embed(texts) == pytest.approx(alone, abs=1e-6)


def test_a_graph_that_differs_from_its_model_is_not_exported(store, tmp_path, monkeypatch):
    traced = onnx_model._traced

    def traced_wrongly(model, output):
        other = load_model(transformers.AutoModel, tmp_path / "encoder").eval()
        other.embeddings.position_embeddings.weight.data[20:] = 0
        return traced(other, output)

    monkeypatch.setattr(onnx_model, "_traced", traced_wrongly)
    with pytest.raises(PipelineError, match="outputs differ from the model's"):
        export_model(str(write_encoder(tmp_path / "encoder", store)), tmp_path / "served", "onnx-int8")
    assert not list((tmp_path / "served").iterdir())


def test_a_missing_extra_gets_the_command_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: module != "onnxruntime")
    with pytest.raises(UserError, match=r"needs onnxruntime: pip install 'bert-pipeline\[onnx\]'"):
        export_model("any", tmp_path / "served", "onnx")
