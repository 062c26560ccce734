"""The flow through `bert-pipeline run`, on one Prefect server, with real Ray workers and a real S3 server."""

import bz2
import json
import shutil
import statistics
from pathlib import Path

import pytest

from tests.support import texts
from tests.support.commands import Command, run, wait_until
from tests.support.prepared import TINY, digests, flip_byte

STAGES = ["download", "preprocess", "balance", "train", "evaluate", "backup"]


@pytest.fixture(scope="module")
def start(tmp_path_factory, server, s3):
    inputs = tmp_path_factory.mktemp("inputs")
    s3.create_bucket(Bucket="pipeline")
    settings = [*TINY, "model.dropout=0.1", "balance.shards=3", "tokenizer.vocab_size=200", "evaluate.seeds=1"]
    common = ["--recipe", "bert-tiny", "--steps", 200, "--workers", 2, "--backup", "s3://pipeline/runs", "--json"]
    common += ["--mrpc", texts.write_mrpc(inputs / "mrpc"), *(f"--set={setting}" for setting in settings)]
    corpus = texts.write_corpus(inputs / "corpus.jsonl", texts.documents(200))

    def start(home, *options, command="run", **environment):
        sources = [] if "--corpus" in options else ["--corpus", corpus]
        return Command(command, "--home", home, *common, *sources, *options, **server.environment | environment)

    return start


@pytest.fixture(scope="module")
def first(tmp_path_factory, start, server):
    home = tmp_path_factory.mktemp("home")
    command = start(home).wait()
    assert command.status == 0, command.stderr
    command.home, command.tasks, command.artifacts = home, server.tasks(8), server.artifacts()
    return command


@pytest.fixture
def home(first, tmp_path):
    """A copy of the first run's workspace."""
    return shutil.copytree(first.home, tmp_path / "home")


def worked(command):
    return [name for name, stage in command.json["stages"].items() if not stage["cached"] and not stage["skipped"]]


def test_a_run_goes_through_all_six_stages_and_leaves_no_process(first, s3):
    result = first.json
    assert (result["status"], worked(first)) == ("completed", STAGES)
    assert [task["name"] for task in first.tasks] == ["check", *STAGES[:-1], "report", "backup"]
    assert (result["metrics"]["steps"], result["metrics"]["workers"]) == (200, 2)
    assert result["metrics"]["tasks"]["mrpc"].keys() >= {"accuracy", "f1", "floor"}
    assert "Held-out loss" in (report := Path(result["report"]).read_text())
    assert report.split("\n\n")[1].startswith("On the task mrpc, accuracy is")
    assert first.started("raylet")
    assert first.survivors() == []

    manifest = json.load(s3.get_object(Bucket="pipeline", Key=f"runs/{result['run']}/manifest.json")["Body"])
    backed_up = " ".join(entry["path"] for entry in manifest["files"])
    for part in (
        "checkpoints/step-00000200",
        "model/model.safetensors",
        "tokenizer.json",
        "metrics.json",
        "logs/",
        "tfevents",
        "report.html",
        "train/model/README.md",
    ):
        assert part in backed_up


def test_the_graph_shows_what_flows_between_the_stages_and_the_log_ends_with_the_verdict_and_the_paths(first):
    names = {task["id"]: task["name"] for task in first.tasks}
    inputs = {
        task["name"]: {names[source["id"]] for sources in task["task_inputs"].values() for source in sources}
        for task in first.tasks[1:]
    }
    assert inputs == {
        "download": {"check"},
        "preprocess": {"download"},
        "balance": {"preprocess"},
        "train": {"balance"},
        "evaluate": {"train", "download"},
        "report": {"train", "evaluate"},
        "backup": {"report"},
    }
    result = first.json
    ending = Path(result["log"]).read_text().rpartition("backup: Finished")[2]
    for part in (result["verdict"], result["model"], result["report_html"], result["stages"]["backup"]["path"]):
        assert part in ending


def test_each_stage_publishes_its_artifacts(first):
    assert first.artifacts.keys() == {"check", *STAGES, "train-progress", "train-loss", "train-curve", "verdict"}
    assert first.artifacts["train-progress"] == 100
    assert [row["step"] for row in json.loads(first.artifacts["train-loss"])] == list(range(0, 201, 20))
    assert "### Excerpts" in Path(first.json["report"]).read_text()
    assert not any("Excerpts" in str(artifact) for artifact in first.artifacts.values())


def test_a_second_run_is_all_cache_hits_with_no_ray_and_no_torch(first, start, server):
    second = start(first.home, PYTHONPROFILEIMPORTTIME="1").wait()
    assert (worked(second), second.json["metrics"]) == ([], first.json["metrics"])
    assert [task["state_name"] for task in server.tasks(8)[1:6]] == ["Cached"] * 5
    lines = (second.stderr + Path(second.json["log"]).read_text()).splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time")}
    assert imported & {"prefect", "ray", "torch"} == {"prefect"}
    assert not second.started("ray")


@pytest.mark.slow
def test_a_changed_learning_rate_reruns_train_and_what_follows_and_the_runs_compare(first, start, home):
    changed = start(home, "--set", "train.learning_rate=1e-3").wait()
    assert worked(changed) == ["train", "evaluate", "backup"]
    compared = run("compare", first.json["run"], changed.json["run"], "--home", home, "--json").json
    assert (list(compared["settings"]), compared["inputs"], compared["data"]) == (["train.learning_rate"], {}, {})
    assert compared["scores"]["heldout_loss"] == [each.json["metrics"]["heldout_loss"] for each in (first, changed)]
    assert [note.partition(",")[0] for note in compared["notes"]] == ["On mrpc"]


@pytest.mark.slow
def test_a_task_of_ones_own_is_scored_on_ray_beside_the_untrained_model(first, start, home, tmp_path, server):
    options = ["--task", texts.write_labelled(tmp_path / "Mine.csv"), "--set=evaluate.seeds=2", "--baseline=start"]
    options += ["--task=MRPC", "--set=evaluate.keep_model=true", "--set=card.licence=CC0"]
    command = start(home, *options).wait()
    result, metrics = command.json, command.json["metrics"]
    assert ("train" in worked(command), list(metrics["tasks"])) == (False, ["mine", "mrpc"])
    assert command.started("ray::_run_part")
    for scores in (metrics["tasks"]["mine"], metrics["baselines"]["start"]["mine"]):
        assert scores["spread"]["macro_f1"] == statistics.stdev(seed["macro_f1"] for seed in scores["seeds"])
    assert json.loads(Path(metrics["fine_tuned"]["mine"], "config.json").read_text())["id2label"] == {
        "0": "Long",
        "1": "Short",
    }
    gains = metrics["baselines"]["start"]["mine"]["gain"], metrics["tasks"]["mine"]["gain_over_floor"]
    assert [set(gain) for gain in gains] == 2 * [{"difference", "interval", "verdict"}]
    assert first.json["run"] in Path(result["model"], "README.md").read_text()
    card, page = Path(result["card"]).read_text(), Path(result["report_html"]).read_text()
    assert ("CC0" in card, "/tmp" in card, "the model it started from" in card) == (True, False, True)
    assert (page.count("<img"), "The model it started from" in page) == (3, True)
    assert server.last_run()["name"] == result["run"]
    assert worked(start(home, *options).wait()) == []


@pytest.mark.slow
def test_a_new_baseline_counts_as_the_evaluation_stages_work(start, home):
    assert start(home, "--baseline=start", command="check").wait().json["cached"] == STAGES[:4]
    assert worked(start(home, "--baseline=start", "--until=evaluate").wait()) == ["evaluate"]
    assert start(home, "--baseline=start", command="check").wait().json["cached"] == STAGES[:5]


@pytest.mark.slow
def test_a_finished_run_is_named_and_then_trained_on_by_that_name(first, start, home, server):
    assert start(home, "--name=short").wait().json["name"] == server.last_run()["name"] == "short"
    before = digests(home / "store/train")
    options = ["--home", home, "--extend=short", "--until=train", "--json"]
    for wrong, cause in [("--set=train.batch_size=4", "change train.batch_size"), ("--steps=200", "200")]:
        assert cause in run("check", *options, "--steps=260", wrong).error
    longer = run("run", *options, "--steps=260", "--workers=1", "--name=long", **server.environment)
    metrics = longer.json["metrics"]
    assert (worked(longer), metrics["steps"], metrics["resumed_from_step"]) == (["train"], 260, 200)
    assert metrics["curve"][:11] == first.json["metrics"]["curve"]
    assert metrics["last_heldout_loss"] < first.json["metrics"]["last_heldout_loss"]
    assert before.items() <= digests(home / "store/train").items()
    assert run("check", *options, "--steps=260").json["cached"] == STAGES[:4]


@pytest.mark.slow
def test_a_sweep_shares_the_data_stages_and_ranks_a_failed_run_last(start, home, server):
    options = ["--steps=40", "--workers=1", "--until=train", "--sweep=train.clip_norm=1"]
    swept = start(home, *options, "--sweep=train.weight_decay=1e30,200,0").wait().json
    rows = swept["rows"]
    assert (swept["ranked_by"], [row["settings"]["train.weight_decay"] for row in rows]) == (
        "held-out loss",
        ["0", "200", "1e30"],
    )
    assert (rows[2]["result"], "diverged" in rows[2]["error"]) == (None, True)
    assert all(row["result"]["stages"]["balance"]["cached"] for row in rows[:2])
    (table,) = server.post("artifacts/filter", artifacts={"key": {"any_": ["sweep"]}})
    assert table["data"].index(rows[0]["result"]["run"]) < table["data"].index(rows[1]["result"]["run"])


@pytest.mark.slow
def test_a_second_phase_has_samples_of_its_own_and_shares_the_workers(start, home):
    phases = ["--steps", 20, "--set=phase2.length=64", "--set=phase2.epochs=0.5", "--set=train.zero_stage=3"]
    command = start(home, *phases, "--until", "train").wait()
    assert [round(phase["epochs"], 1) for phase in command.json["metrics"]["phases"]][1:] == [0.5]
    assert len(command.started("RayTrainWorker")) == 2
    assert "## Balance, phase 2" in Path(command.json["report"]).read_text()
    assert worked(start(home, *phases, "--until", "train").wait()) == []


@pytest.mark.slow
def test_a_deleted_and_a_truncated_shard_are_rebuilt(start, home):
    (shard,) = home.glob("store/balance/*/shard-00001.parquet")
    content, run_folder = shard.read_bytes(), next(home.glob("runs/*"))
    recorded = [(run_folder / name).read_text() for name in ("report.md", "run.json")]
    for damage in (shard.unlink, lambda: shard.write_bytes(content[:100])):
        damage()
        rerun = start(home, "--until", "evaluate").wait()
        assert (worked(rerun), shard.read_bytes()) == (["balance"], content)
        assert "is damaged: shard-00001.parquet" in rerun.stderr
        assert rerun.json["stages"]["backup"]["skipped"]
    assert [(run_folder / name).read_text() for name in ("report.md", "run.json")] == recorded
    assert json.loads(recorded[1])["status"] == "finished"


def test_damage_that_shows_only_on_reading_is_repaired_in_the_same_run(start, home):
    flip_byte(next(home.glob("store/preprocess/*/train/*.arrow")))
    rerun = start(home, "--until", "balance", "--set", "balance.shards=2").wait()
    assert worked(rerun) == ["preprocess", "balance"]
    assert "fails its SHA-256 check" in rerun.stderr


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_the_loss_is_that_of_an_unbroken_run(first, start, home):
    shutil.rmtree(home / "store/train")
    with start(home, "--until", "train") as broken:
        wait_until(lambda: list(home.glob("store/train/*.checkpoints/step-*[0-9]")))
        broken.started("RayTrainWorker")[-1].kill()
        metrics = broken.wait().json["metrics"]
    assert "restarted the workers" in broken.stderr
    assert 0 < metrics["resumed_from_step"] < 200
    assert metrics["heldout_loss"] == first.json["metrics"]["heldout_loss"]


@pytest.mark.slow
def test_a_restored_run_rebuilds_its_shards_and_trains_nothing(first, start, tmp_path):
    restored = run("restore", f"s3://pipeline/runs/{first.json['run']}", "--home", tmp_path, "--json").json
    weights = [Path(result["model"], "model.safetensors").read_bytes() for result in (restored, first.json)]
    assert (restored["run"], weights[0]) == (first.json["run"], weights[1])
    assert run("runs", "--home", tmp_path, "--json").json["runs"][0]["state"] == "restored"
    assert worked(start(tmp_path, "--until", "evaluate").wait()) == ["download", "preprocess", "balance"]


@pytest.mark.slow
def test_with_the_store_on_s3_another_workspace_redoes_nothing(start, tmp_path):
    options = ["--steps", 10, "--workers", 1, "--set=store=s3://pipeline/store", "--set=samples.static_masks=true"]
    options += ["--set=samples.bin_size=8", "--set=train.whole_word_masking=true"]
    assert worked(start(tmp_path / "a", *options, "--until", "preprocess").wait()) == STAGES[:2]
    assert worked(start(tmp_path / "b", *options).wait()) == STAGES[2:]
    third = start(tmp_path / "c", *options, "--backup", tmp_path / "backups").wait()
    assert worked(third) == ["backup"]
    assert Path(third.json["model"], "model.safetensors").exists()
    assert not list(tmp_path.glob("c/store/*/*/*.parquet"))


def test_an_unwritable_bucket_is_reported_before_any_work(start, tmp_path, server):
    refused = start(tmp_path, "--backup", "s3://no-such-bucket").wait()
    assert refused.status == 2
    assert "Cannot write to s3://no-such-bucket" in refused.error
    assert [(task["name"], task["run_count"]) for task in server.tasks(1)] == [("check", 1)]
    logs = server.post("logs/filter", logs={"flow_run_id": {"any_": [server.last_run()["id"]]}})
    assert any("Cannot write" in log["message"] for log in logs)
    assert not any("Traceback" in log["message"] for log in logs)


@pytest.mark.slow
def test_a_wrong_checksum_is_not_retried_and_a_cut_download_is_and_loses_nothing(start, tmp_path, server, mirror):
    dump = bz2.compress(texts.dump(texts.documents(200)))
    options = ["--corpus", "wikipedia:en", "--set", f"corpus.mirror={mirror.url}", "--until", "download"]
    mirror.add_dump("20260101", [dump], sha1="0" * 40)
    refused = start(tmp_path, *options).wait()
    assert (refused.status, server.tasks(2)[1]["run_count"]) == (2, 1)
    assert "fails its sha1 checksum" in refused.error

    mirror.add_dump("20260101", [dump])
    mirror.cut_at = [1000] * 5
    cut = start(tmp_path, *options).wait()
    assert (cut.status, server.tasks(2)[1]["run_count"]) == (1, 4)
    assert "was cut" in cut.error
    assert worked(start(tmp_path, *options).wait()) == ["download"]
    assert mirror.requests[-1][1]["Range"] == "bytes=1000-"
