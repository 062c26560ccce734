"""The flows and the stages, used from Python as docs/python.md shows."""

import json
import re
import shutil

import pytest

from bert_core.files import locked
from bert_core.storage.record import newest_first
from tests.support import texts
from tests.support.commands import Command, run, wait_until
from tests.support.manual import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
TWO_RUNS = """
import json, os, signal
from concurrent.futures import ThreadPoolExecutor
from prefect.settings import get_current_settings
from flows.pipeline import pipeline

def prepare(name):
    settings = {"note": f"This is {name}.", "evaluate.tasks": [], "tokenizer.vocab_size": 200}
    return pipeline(recipe="bert-tiny", corpus=f"{name}.jsonl", until="balance", home=name, set=settings)

def surroundings():
    return dict(os.environ), get_current_settings(), signal.getsignal(signal.SIGUSR2), os.getcwd()

before = surroundings()
with ThreadPoolExecutor(2) as pool:
    results = list(pool.map(prepare, ["one", "two"]))
results.append(prepare("one"))
assert surroundings() == before
print(json.dumps([result.as_json() | {"logged": result.log.read_text()} for result in results]))
"""
SUBMITTED = """
from prefect import flow
import tasks
from bert_core.settings.options import RunOptions

@flow
def prepare():
    with tasks.session(RunOptions("bert-tiny", "my-text", until="balance", set="evaluate.tasks=[]")) as request:
        plan = tasks.check.submit(request)
        samples = tasks.preprocess.submit(tasks.download.submit(plan), plan)
        print(tasks.balance.submit(samples, request.settings).result().counts.rows)

prepare()
"""
PASSWORD = """
from bert_core.errors import UserError
from flows.pipeline import pipeline

try:
    pipeline(corpus=("https://me:hunter2@127.0.0.1/a.txt",))
except UserError as refusal:
    print(refusal)
"""
FINE_TUNING = """
from flows.pipeline import pipeline

pipeline("bert-tiny", init_from="model", task="reviews.csv", until="balance", set="train.mode=finetune")
"""
SWEEP = """
from flows.sweep import sweep

sweep({"steps": [1, 2]}, "bert-tiny", "my-text", until="download", home="home", set="evaluate.tasks=[]")
"""


@pytest.fixture
def python(tmp_path, server):
    def python(script):
        environment = server.environment | {"BERT_PIPELINE_HOME": str(tmp_path / "home")}
        command = run("-c", script, program="python", cwd=tmp_path, **environment)
        assert command.status == 0, command.stderr
        return command.stdout

    texts.write_corpus(tmp_path / "my-text/a.jsonl", texts.documents(200))
    texts.write_labelled(tmp_path / "reviews.csv")
    return python


def test_a_flow_of_ones_own_makes_shards_and_shows_an_edge_for_each_result(python, server, tmp_path):
    printed = python(EXAMPLES[1])
    assert str(next(tmp_path.glob("home/store/balance/*/*.parquet"))) in printed
    tasks = server.tasks(4)
    names = {task["id"]: task["name"] for task in tasks}
    edges = {
        (names[source["id"]], parameter, task["name"])
        for task in tasks
        for parameter, sources in task["task_inputs"].items()
        for source in sources
    }
    assert edges == {
        ("check", "plan", "download"),
        ("check", "plan", "preprocess"),
        ("download", "corpus", "preprocess"),
        ("preprocess", "samples", "balance"),
    }
    assert not list(tmp_path.glob("home/runs/*/run.json"))


def test_runs_in_one_process_disturb_neither_each_other_nor_the_caller(python, tmp_path):
    for seed, name in enumerate(["one", "two"]):
        texts.write_corpus(tmp_path / f"{name}.jsonl", texts.documents(100, seed=seed))
    one, two, again = json.loads(python(TWO_RUNS))
    assert [re.findall(r"This is (\w+)\.", each["logged"]) for each in (one, two, again)] == [["one"], ["two"], ["one"]]
    assert [each["stages"]["balance"]["cached"] for each in (one, two, again)] == [False, False, True]
    assert two["stages"]["balance"]["path"].startswith(str(tmp_path / "two"))
    assert not (tmp_path / "home").exists()


@pytest.mark.slow
def test_the_stages_can_be_submitted(python):
    assert int(python(SUBMITTED)) > 200


@pytest.mark.slow
def test_a_password_in_a_tuple_is_refused_and_taken_off_the_server(python, server):
    refusal = python(PASSWORD)
    assert refusal
    assert "hunter2" not in refusal + json.dumps(server.last_run())


@pytest.mark.slow
def test_a_run_that_is_prepared_for_fine_tuning_lists_the_tokenizer_that_its_backup_needs(python, tmp_path):
    texts.write_vocabulary(tmp_path / "model").with_name("config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "model/model.safetensors").touch()
    python(FINE_TUNING)
    ((_, record),) = newest_first(tmp_path / "home/runs")
    assert record.outputs["tokenizer"] == record.pins["tokenizer"]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["cancel the sweep", "cancel its run", "delete the sweep"])
def test_a_sweep_and_its_current_run_stop_together(server, tmp_path, ending):
    texts.write_corpus(tmp_path / "my-text/a.jsonl", texts.documents(20))
    with (
        locked(tmp_path / "home/runs/.aliases"),  # The first run waits for this lock.
        Command("-c", SWEEP, program="python", cwd=tmp_path, **server.environment) as command,
    ):
        wait_until(lambda: "Waiting for another run" in command.stderr or command.status is not None)
        assert "Run 1 of 2: train.steps=1" in command.stderr
        current, sweep = (each["id"] for each in server.post("flow_runs/filter", sort="START_TIME_DESC", limit=2))
        if ending == "delete the sweep":
            server.delete(f"flow_runs/{sweep}")
        else:
            cancelled = sweep if ending == "cancel the sweep" else current
            server.post(f"flow_runs/{cancelled}/set_state", state={"type": "CANCELLING"}, force=True)
        wait_until(lambda: command.status is not None, 60)
    left = server.post("flow_runs/filter", flow_runs={"id": {"any_": [current, sweep]}})
    assert {each["state_type"] for each in left} == {"CANCELLED"}
    assert "Run 2 of 2" not in command.stderr


@pytest.mark.slow
def test_the_manuals_run_gives_a_typed_result_and_can_be_loaded_later(python, tmp_path):
    verdict, figures = python(EXAMPLES[0]).splitlines()
    model, loss, score = figures.split()
    assert "reviews" in verdict
    shutil.rmtree(tmp_path / "my-text")
    listed, loaded = python(EXAMPLES[2]).splitlines()
    assert (listed.split()[1:], loaded.split()) == (["finished", loss], ["0.001", score, model])
