import json
import signal
from pathlib import Path

import psutil
import pytest

from bert_core.recipes import built_in_recipes
from bert_core.settings.options import resolve_settings
from tests.support import texts
from tests.support.commands import Command, free_port, run, wait_until


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--corpus", "absent.txt"], "There is no file or folder at"),
        (["--corpus", "empty.txt"], "The corpus is empty"),
        (["--set", "train.step=5"], "The nearest is 'train.steps'"),
        (["--recipe", "bert-base"], "needs a GPU, and this machine has none. The recipes bert-tiny and demo run"),
        (["--recipe", "bert-huge"], "Give one of accelerate-mrpc, adapt, bert-1.5b, bert-base, bert-large, bert-tiny"),
        (["--sweep", "steps=1,0"], "With train.steps=0"),
        (["--home", "empty.txt/home"], "Cannot write to the workspace"),
    ],
)
def test_a_mistake_gets_one_message_before_any_server_starts(tmp_path, options, message):
    (tmp_path / "empty.txt").write_text("\n \n")
    refused = run("run", "--json", *options, cwd=tmp_path, BERT_PIPELINE_HOME=str(tmp_path / "home"))
    assert (refused.status, len(refused.stderr.splitlines())) == (2, 1)
    assert message in refused.error
    assert json.loads(refused.stdout)["status"] == "failed"
    assert not refused.started("prefect")


@pytest.mark.slow
def test_a_server_that_is_not_there_is_named(tmp_path):
    assert (
        "PREFECT_API_URL" in run("run", "--home", tmp_path, PREFECT_API_URL=f"http://127.0.0.1:{free_port()}/api").error
    )


def test_extract_and_help_import_none_of_the_heavy_libraries(tmp_path):
    (tmp_path / "dump.xml").write_bytes(texts.dump(["A [[b|Bär]].", "Two."]))
    extracted = run("extract", tmp_path / "dump.xml", "--home", tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert list(map(json.loads, extracted.stdout.splitlines())) == [
        {"id": "1", "text": "A Bär."},
        {"id": "2", "text": "Two."},
    ]
    for command in (extracted, run("--help", PYTHONPROFILEIMPORTTIME="1")):
        imported = {line.rpartition("|")[2].strip() for line in command.stderr.splitlines()}
        assert imported & {"typer", "torch", "ray", "prefect"} == {"typer"}


@pytest.mark.slow
def test_the_demo_needs_no_network_and_survives_being_stopped_in_any_way(tmp_path):
    (tmp_path / "tasks.py").write_text("raise SystemExit('the user has a module of this name')")
    home = tmp_path / "a home"
    options = ["run", "--home", home, "--steps", 250, "--set", "evaluate.epochs=1"]

    with Command(*options, cwd=tmp_path) as stopped:
        wait_until(lambda: stopped.started("raylet") or stopped.status is not None)
        stopped.process.send_signal(signal.SIGTERM)
        assert stopped.wait().status == 128 + signal.SIGTERM, stopped.stderr
    assert stopped.survivors() == []

    with Command(*options, cwd=tmp_path) as killed:
        wait_until(lambda: list(home.glob("store/train/*.checkpoints/step-*[0-9]")) or killed.status is not None)
        server = killed.only("server start")
        assert {link.laddr.ip for link in server.net_connections() if link.status == psutil.CONN_LISTEN} == {
            "127.0.0.1"
        }
        killed.process.kill()
    wait_until(lambda: not killed.survivors(), 60)

    finished = run(*options, cwd=tmp_path)
    assert finished.status == 0, finished.stderr
    assert finished.survivors() == []
    for line in ("Resuming from step", "No --backup was given"):
        assert line in finished.stderr
    assert not {"INFO", "Traceback", "pid="} & set(finished.stderr.split())
    assert "the model's guesses" in finished.stdout
    assert "word-order" in finished.stdout
    model = Path(finished.stdout.splitlines()[-1].split(maxsplit=1)[1])
    metrics = json.loads(model.with_name("metrics.json").read_text())
    assert metrics["heldout_loss"] < metrics["unigram_loss"]


def test_each_listed_recipe_prints_as_a_file_that_means_the_same(tmp_path):
    purposes = run("recipes", "--json").json["recipes"]
    assert (list(purposes), all(purpose.endswith(".") for purpose in purposes.values())) == (
        list(built_in_recipes()),
        True,
    )
    (file := tmp_path / "mine.yaml").write_text(run("recipes", "adapt").stdout)
    assert resolve_settings(str(file)).model_copy(update={"recipe": "adapt"}) == resolve_settings("adapt")
    assert "There is no recipe 'x'" in run("recipes", "x").error


def test_a_run_or_a_mask_that_is_not_there_is_named(tmp_path):
    assert "There is no run a in" in run("compare", "a", "b", "--home", tmp_path).error
    assert "Put [MASK] where" in run("fill-mask", "model", "nothing to guess", "--home", tmp_path).error
    mistyped = run("fill-mask", "demo-12", "a [MASK]", "--home", tmp_path, HF_HUB_OFFLINE="1")
    assert "`bert-pipeline runs` lists them" in mistyped.stderr
    assert "There is no task x.csv" in run("evaluate", "model", "--task=x.csv", "--home", tmp_path).error
