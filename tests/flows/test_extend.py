"""`--extend` on runs that are less plain than the one in test_pipeline.py."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support import texts
from tests.support.commands import run
from tests.support.public_models import write_model
from tests.support.released import options_of

ARCHIVE = Path(__file__).parents[1] / "fixtures/release-1/workspace.tar.xz"
pytestmark = pytest.mark.slow


@pytest.fixture
def released(tmp_path):
    """Unpacks the first release's workspace, and returns the name of its finished run."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="tar")
    return json.loads((tmp_path / "results.json").read_text())["finished"]["run"]


@pytest.fixture
def train(tmp_path, server):
    return lambda *options: run("run", *options, "--json", cwd=tmp_path, **server.environment).json


def test_only_the_last_phase_of_a_released_run_grows(released, train):
    metrics = train("--home=home", f"--extend={released}", "--steps=56", "--until=train")["metrics"]
    assert (metrics["resumed_from_step"], [phase["steps"] for phase in metrics["phases"]]) == (50, [40, 16])


def test_a_run_with_a_relative_corpus_is_not_extended_from_another_folder(released, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    refused = run("check", "--home=../home", f"--extend={released}", "--steps=56", cwd=tmp_path / "elsewhere")
    assert "Extend it from the folder in which it was started" in refused.error


def test_a_fine_tuned_run_is_extended_from_its_store_on_s3(released, train, tmp_path, bucket):
    options = ["--recipe=bert-tiny", f"--init-from={released}", "--task=labelled.csv", "--steps=4", "--name=short"]
    settings = ["train.mode=finetune", "samples.length=32", f"store=s3://{bucket}/store"]
    train("--home=home", "--until=train", *options, *(f"--set={each}" for each in settings))
    for checkpoints in tmp_path.glob("home/store/train/*.checkpoints"):
        shutil.rmtree(checkpoints)
    metrics = train("--home=home", "--extend=short", "--steps=7", "--until=train")["metrics"]
    assert (metrics["resumed_from_step"], metrics["steps"]) == (4, 7)


def test_a_restored_run_is_extended_and_the_longer_run_is_extended_again(released, train, tmp_path):
    base = train(*options_of("paused", "first"), "--steps=4")["run"]
    assert run("restore", f"backup/{base}", "--home=second", cwd=tmp_path).status == 0
    longer = train("--home=second", f"--extend={base}", "--steps=7")
    longest = train("--home=second", f"--extend={longer['run']}", "--steps=9")
    assert [each["metrics"]["resumed_from_step"] for each in (longer, longest)] == [4, 7]


def test_a_new_language_run_keeps_its_learned_vocabulary_when_it_is_extended(train, tmp_path):
    foreign = [document.replace(" ", "xy ") for document in texts.documents(100)]
    options = ["--recipe=new-language", "--init-from", write_model(tmp_path / "given", "distilbert"), "--steps=4"]
    options += ["--corpus", texts.write_corpus(tmp_path / "corpus.jsonl", foreign), "--set=samples.length=32"]
    base = train("--home=home", "--until=train", "--set=evaluate.tasks=[]", *options)
    longer = train("--home=home", "--until=train", f"--extend={base['run']}", "--steps=7")
    first, second = (json.loads(Path(each["model"], "tokenizer.json").read_text())["model"] for each in (base, longer))
    assert "bakerxy" in first["vocab"]
    assert (second, longer["metrics"]["resumed_from_step"]) == (first, 4)


def test_a_run_that_had_no_task_may_be_extended_with_word_order_only(train, tmp_path):
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(100))
    base = train("--home=home", "--until=train", "--corpus", corpus, "--steps=2", "--set=evaluate.tasks=[]")["run"]
    check = ["check", "--home=home", f"--extend={base}", "--steps=4", "--task"]
    assert run(*check, "word-order", cwd=tmp_path).status == 0
    assert "change the tasks" in run(*check, texts.write_labelled(tmp_path / "labelled.csv"), cwd=tmp_path).error
