"""Whole runs whose result is a fine-tuned model or an embedder, from the first night to a new machine."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import run
from tests.support.toy_tasks import write_collection, write_encoder, write_task
from tests.support.trackers import OFFLINE, wandb_attempts

pytestmark = pytest.mark.slow


@pytest.fixture
def command(tmp_path, server, store):
    write_encoder(tmp_path / "encoder", store)
    write_collection(tmp_path / "search")
    environment = server.environment | OFFLINE | {"BERT_PIPELINE_HOME": str(tmp_path / "home")}
    return lambda *arguments: run(*arguments, cwd=tmp_path, **environment)


def night(recipe, task, *settings):
    common = ["samples.length=64", "train.batch_size=16", "corpus.heldout_fraction=0.2", "train.learning_rate=3e-3"]
    options = ["--init-from=encoder", "--corpus=search", "--nightly=retrain", "--backup=backups", "--json"]
    return [
        "run",
        f"--recipe={recipe}",
        f"--task={task}",
        *options,
        *(f"--set={each}" for each in (*common, *settings)),
    ]


def test_the_fine_tuned_model_is_kept_named_promoted_backed_up_and_restored(command, tmp_path):
    write_task(tmp_path / "fruit", "classes")
    settings = ["evaluate.seeds=1", "evaluate.epochs=6", "evaluate.learning_rate=5e-3", "train.start_share=null"]
    result = command(*night("adapt", "fruit", "train.steps=300", *settings), "--track=wandb").json
    model, name = Path(result["metrics"]["fine_tuned"]["fruit"]), result["run"]
    assert (result["nightly"]["outcome"], (tmp_path / "home/models/adapt/latest-fruit").resolve()) == (
        "promoted",
        model,
    )
    assert all(str(model) in Path(result[file]).read_text() for file in ("log", "report", "report_html"))
    assert all(
        title in Path(result["report_html"]).read_text() for title in ("Each class", "Confusion matrix", "confident")
    )
    card = (model / "README.md").read_text()
    assert ("| FRUIT |" in card, str(tmp_path) in card, "apple" in card) == (True, False, False)
    (attempt,) = wandb_attempts(tmp_path / "home")
    assert (attempt["summary"]["model/fruit"], attempt["rows"][-1]["step"]) == (str(model), 300)

    pointer = json.loads((tmp_path / "backups/models/adapt/latest.json").read_text())
    assert (tmp_path / "backups" / pointer["fine_tuned"]["fruit"] / "README.md").read_text() == card
    rows = list(map(json.loads, command("predict", "adapt@latest", "fruit/dev.jsonl").stdout.splitlines()))
    assert (
        sum(row["label"] == row["input_label"] for row in rows) / 80 == result["metrics"]["tasks"]["fruit"]["accuracy"]
    )

    shutil.rmtree(tmp_path / "home")
    assert command("restore", f"backups/{name}", "--json").json["fine_tuned"] == {"fruit": str(model)}
    assert (model / "README.md").read_text() == card
    exported = command("export", f"{name}/fruit", "served", "--format=onnx", "--json").json
    assert exported["export"]["scores"]["accuracy"] == result["metrics"]["tasks"]["fruit"]["accuracy"]
    assert "has no model for the task other. It has one for fruit" in command("export", f"{name}/other", "new").error


def test_an_embedder_is_scored_on_a_search_and_the_gate_rejects_a_worse_one(command, tmp_path):
    first = command(*night("embed", "search", "train.steps=80"), "--baseline=start").json
    scores, start = first["metrics"]["tasks"]["search"], first["metrics"]["baselines"]["start"]["search"]
    assert (first["nightly"]["outcome"], start["gain"]["verdict"]) == ("promoted", "better")
    assert scores.keys() > {"ndcg_at_10", "recall_at_100", "mrr_at_10", "bm25", "gain_over_bm25"}
    assert ("BM25" in first["verdict"], "SentenceTransformer" in Path(first["card"]).read_text()) == (True, True)

    second = command(*night("embed", "search", "train.steps=2")).json["nightly"]
    assert (second["outcome"], second["latest_run"]) == ("rejected", first["run"])
    assert all(measure in " ".join(second["reasons"]) for measure in ("held-out loss", "nDCG@10"))
    assert command("compare", first["run"], first["run"]).status == 0
    rows = command("predict", "embed@latest", "search/queries.jsonl").stdout.splitlines()
    assert [len(json.loads(row)["embedding"]) for row in rows] == [32] * 40
