"""`bert-pipeline train` on one machine. The drills have it on two."""

import stat
import subprocess
import sys
from pathlib import Path

import pytest

from bert_cli.commands.pipeline.torchrun import FOLDER_VARIABLE
from tests.support import texts
from tests.support.commands import Command, run, wait_until
from tests.support.listeners import beyond_loopback, listening
from tests.support.prepared import TINY
from tests.support.public_models import write_model

NODE = """
import os, sys, pathlib
from bert_cli.commands.pipeline.torchrun import enter_shared
enter_shared(pathlib.Path(sys.argv[1]))
os.execvp("sh", ["sh", "-c", "echo; read line"])
"""


@pytest.mark.slow
def test_the_workers_meet_in_a_private_folder_and_nothing_listens_beyond_loopback(tmp_path):
    options = ["--recipe=bert-tiny", f"--corpus={texts.write_corpus(tmp_path / 'a.jsonl', texts.documents(60))}"]
    options += [f"--home={tmp_path}/home", f"--tokenizer={texts.write_vocabulary(tmp_path)}", "--workers=2"]
    options += [
        "--steps=1000000",
        *(f"--set={each}" for each in (*TINY, "evaluate.tasks=[]", "train.checkpoint_every=20")),
    ]
    prepared = run("run", *options, "--until=balance")
    assert prepared.status == 0, prepared.stderr

    with Command("train", *options) as training:
        wait_until(lambda: list(tmp_path.glob("home/store/train/*/step-*0")) or training.status is not None)
        assert training.status is None, training.stderr
        workers = training.process.children()
        assert len(workers) == 2
        assert (listening([training.process]), beyond_loopback(listening(workers))) == (set(), set())
        folder = Path(workers[0].environ()[FOLDER_VARIABLE])
        assert (folder / "nodes").exists()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert "Paused, with a checkpoint" in training.stderr


@pytest.mark.slow
def test_a_run_finds_the_model_that_train_adapted_to_a_new_language(tmp_path):
    options = ["--recipe=new-language", "--init-from", write_model(tmp_path / "given", "distilbert"), "--steps=2"]
    options += ["--corpus", texts.write_corpus(tmp_path / "a.jsonl", texts.documents(60)), "--home", tmp_path / "home"]
    options += ["--set=samples.length=32", "--set=evaluate.tasks=[]", "--workers=1", "--json"]
    assert run("run", *options, "--until=balance").status == 0
    trained, found = run("train", *options).json, run("run", *options).json
    assert (found["stages"]["train"]["cached"], found["model"]) == (True, trained["model"])


def test_the_nodes_folder_outlives_the_first_node_and_is_emptied_for_the_next_group(tmp_path):
    def node():
        process = subprocess.Popen([sys.executable, "-c", NODE, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdout.readline()
        return process

    folder = tmp_path / "rendezvous/run"
    with node() as first, node():
        (folder / "nodes").touch()
        first.kill()
        first.wait()
        with node():
            assert (folder / "nodes").exists()
    with node():
        assert (list(folder.iterdir()), stat.S_IMODE(folder.stat().st_mode)) == ([], 0o700)
