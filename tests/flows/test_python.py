"""The flows and the stages, used from Python as docs/python.md shows."""

import json
import re
import shutil

import pytest

from tests.support import texts
from tests.support.commands import run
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
def test_the_manuals_run_gives_a_typed_result_and_can_be_loaded_later(python, tmp_path):
    verdict, figures = python(EXAMPLES[0]).splitlines()
    model, loss, score = figures.split()
    assert "reviews" in verdict
    shutil.rmtree(tmp_path / "my-text")
    listed, loaded = python(EXAMPLES[2]).splitlines()
    assert (listed.split()[1:], loaded.split()) == (["finished", loss], ["0.001", score, model])
