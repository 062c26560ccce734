"""Nightly runs, a lost machine, and the commands that look after a workspace."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from bert_core.files import bytes_in
from bert_core.workspace import Workspace
from tests.support import texts
from tests.support.commands import Command, run, wait_until
from tests.support.prepared import TINY

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path, server):
    for number in (1, 2):
        texts.write_corpus(tmp_path / f"text/{number}.jsonl", texts.documents(100, seed=number))
    common = ["--recipe=bert-tiny", "--corpus", tmp_path / "text", "--backup", tmp_path / "backups", "--json"]
    common += [f"--set={each}" for each in (*TINY, "tokenizer.vocab_size=200", "evaluate.tasks=[]")]
    return lambda command, home, *more: Command(
        command, "--home", tmp_path / home, *common, *more, **server.environment
    )


def heldout(result):
    folder = Path(result["stages"]["preprocess"]["path"], "heldout-documents")
    return {tuple(ids) for ids in pq.read_table(folder)["ids"].to_pylist()}


def test_a_worse_model_is_kept_and_not_promoted_and_gc_spares_what_is_needed(start, tmp_path, server):
    def command(name, *options):
        return run(name, "--home", tmp_path / "home", "--json", *options)

    night, copy = ["run", "home", "--nightly=retrain", f"--set=train.output_dir={tmp_path}/out"], tmp_path / "out/model"
    first = start(*night, "--steps=200").wait().json
    assert (first["nightly"]["outcome"], Path(first["nightly"]["latest"]).resolve()) == (
        "promoted",
        Path(first["model"]),
    )
    idle = start(*night, "--steps=200").wait()
    assert (idle.json["nightly"]["outcome"], server.last_run()["state_name"]) == ("unchanged", "Unchanged")
    assert not idle.started("ray")
    (tmp_path / "text/2.jsonl").unlink()
    assert not start("check", "home", "--nightly=retrain", "--steps=200").wait().json["unchanged"]

    texts.write_corpus(tmp_path / "text/2.jsonl", texts.documents(100, seed=2))
    texts.write_corpus(tmp_path / "text/3.jsonl", texts.documents(100, seed=3))
    worse = [*night, "--steps=5", "--set=corpus.heldout_fraction=0.01"]
    second = start(*worse).wait().json
    assert (second["nightly"]["outcome"], second["nightly"]["latest_run"]) == ("rejected", first["run"])
    assert "the held-out loss is" in server.last_run()["state"]["message"]
    assert "it was rejected: the held-out loss is" in Path(second["report_html"]).read_text()
    assert heldout(first) < heldout(second)
    assert (copy / "model.safetensors").read_bytes() == Path(first["model"], "model.safetensors").read_bytes()
    assert first["run"] in (copy / "README.md").read_text()
    assert "text that none of them was trained on" in Path(second["report"]).read_text()
    assert (tmp_path / "backups" / first["run"] / "seen.npy").exists()
    assert [len(list(tmp_path.glob(f"home/store/{kind}/*/manifest.json"))) for kind in ("tokenizer", "tokens")] == [
        1,
        3,
    ]
    listed = command("runs").json["runs"]
    assert [(each["run"], each["state"], each["steps"]) for each in listed] == [
        (second["run"], "rejected", 5),
        (first["run"], "latest", 200),
    ]

    assert command("gc").json["folders"] == []
    shown = command("gc", "--keep=0").json
    assert (shown["freed"], shown["runs"], all(Path(each).exists() for each in shown["folders"])) == (
        False,
        [second["run"]],
        True,
    )
    with Workspace(tmp_path / "home").in_use():
        assert "A run is using" in command("gc", "--keep=0", "--yes").error
    before = bytes_in(tmp_path / "home")
    assert command("gc", "--keep=0", "--yes").json["bytes"] == before - bytes_in(tmp_path / "home") > 0
    assert len(list(tmp_path.glob("home/store/tokens/*/manifest.json"))) == 2
    (tmp_path / "text/3.jsonl").unlink()
    assert start("check", "home", "--steps=200").wait().json["cached"] == ["download", "preprocess", "balance", "train"]
    assert Path(command("rollback", "--to", second["run"]).json["model"]).resolve(strict=True) == Path(second["model"])


def test_sigterm_saves_a_checkpoint_from_which_an_empty_machine_goes_on(start, tmp_path):
    options = ["--steps=1500", "--set=train.checkpoint_every=1000000"]
    with start("run", "lost", *options) as lost:
        wait_until(lambda: list(tmp_path.glob("lost/store/train/*/tensorboard")) or lost.status is not None)
        assert run("runs", "--home", tmp_path / "lost", "--json").json["runs"][0]["state"] == "running"
    assert (lost.status != 0, lost.survivors()) == (True, []), lost.stderr
    (state,) = tmp_path.glob("backups/*/checkpoints/*/state.json")
    step = json.loads(state.read_text())["step"]
    shutil.rmtree(tmp_path / "lost")
    assert start("run", "empty", *options, "--until=balance").wait().status == 0
    assert 0 < start("run", "empty", *options).wait().json["metrics"]["resumed_from_step"] == step < 1500


@pytest.mark.parametrize(
    ("recipe", "corpus"),
    [
        ("modern-tiny", "text/enwiki-doc"),
        ("bert-tiny", "wikipedia/enwiki-latest-*.bz2"),
    ],
)
def test_the_estimates_of_tokens_and_disk_hold_on_real_text(real_data, tmp_path, server, recipe, corpus):
    options = ["--home", tmp_path, "--recipe", recipe, "--corpus", real_data / corpus, "--steps=10", "--json"]
    options += ["--set=evaluate.tasks=[]", *(["--until=balance"] if recipe == "modern-tiny" else [])]
    expected = run("check", *options).json["estimates"]
    stages = run("run", *options, **server.environment).json["stages"]
    tokens = json.loads(Path(stages["preprocess"]["path"], "manifest.json").read_text())["counters"]["tokens"]
    disk = bytes_in(tmp_path / "store") + bytes_in(tmp_path / "backups")
    print(ratios := (expected["tokens"] / tokens, expected["disk_bytes"] / disk))
    assert ratios == pytest.approx((1, 1), abs=0.25)
