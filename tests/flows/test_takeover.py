"""The recipes for other systems' jobs, through the flow, on files that those systems wrote.

Only the model's size, the batch, the shard count and the steps are scaled down.
"""

import json
import re
from pathlib import Path

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bert_core.hub import locate_model
from corpus.formats.shard_files import shards_at
from tests.support import texts
from tests.support.commands import run
from tests.support.prepared import digests

pytestmark = pytest.mark.slow
SMALL = ["--set=model.size=tiny", "--set=train.batch_size=2", "--until=train"]
TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture
def flow(server, tmp_path, real_data):
    def flow(recipe, *options, **environment):
        given = ["--recipe", recipe, "--tokenizer", real_data / "formats/google-bert/vocab.txt", *options]
        return run("run", "--home", tmp_path / "home", "--json", *given, **server.environment | environment)

    return flow


def scalars(folder, name):
    return {event.step: event.value for event in EventAccumulator(str(folder)).Reload().Scalars(name)}


def test_lddl_phase2_makes_lddls_shards_from_text_and_times_the_loader(flow, real_data):
    options = ["--corpus", real_data / "golden/lddl-source/en", "--set=balance.shards=2", "--set=train.mode=loader"]
    binned = flow("lddl-phase2", *options, "--set=balance.emit=lddl")
    assert {shard.format.bin_of(shard.file_name) for shard in shards_at(binned.json["emitted"])} == set(range(8))
    assert (binned.json["model"], binned.json["stages"]["backup"]["skipped"]) == (None, True)
    assert not binned.started("raylet")
    loaders = [
        each.json["metrics"]["loader"] for each in (binned, flow("lddl-phase2", *options, "--set=samples.bin_size="))
    ]
    assert loaders[0]["padding_share"] < 0.06 < loaders[1]["padding_share"]
    assert loaders[0]["samples"] == loaders[1]["samples"] > 500


def test_lddl_phase2_trains_on_lddls_own_shards_and_leaves_them_alone(flow, real_data):
    folder = real_data / "golden/lddl-512-binned-masked"
    before = digests(folder)
    result = flow(
        "lddl-phase2", "--corpus", folder, *SMALL, "--steps=2", "--set=balance.shards=2", "--set=train.heldout_every=2"
    ).json
    assert (result["metrics"]["steps"], result["metrics"]["precision"]) == (2, "fp16")
    assert "| Masks | as stored |" in Path(result["report"]).read_text()
    assert not list(Path(result["report"]).parents[2].glob("store/text"))
    assert digests(folder) == before


def test_nlpl_phase1_takes_tfrecords_and_a_config_and_fills_the_model_folder(flow, real_data, tmp_path):
    google, out = real_data / "formats/google-bert", tmp_path / "model"
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    (config := tmp_path / "bert_config.json").write_text(
        json.dumps(json.loads((google / "bert_config.json").read_text()) | sizes)
    )
    options = [f"--set=model.config={config}", f"--set=train.output_dir={out}", "--set=train.batch_size=4", "--steps=5"]
    assert flow("nlpl-phase1", "--corpus", google / "tf_examples.tfrecord", *options).json["status"] == "completed"
    assert json.loads((out / "model/config.json").read_text())["hidden_size"] == 32
    lines = [json.loads(line.removeprefix("DLLL ")) for line in (out / "dllogger.json").read_text().splitlines()]
    logged = [line for line in lines if line["type"] == "LOG"]
    assert [line["step"] for line in logged] == [1, 2, 3, 4, 5, [], []]
    assert (logged[0]["data"]["learning_rate"], type(logged[0]["data"]["loss_scaler"])) == ("0.0016", int)


def test_the_deepspeed_job_runs_sharded_from_its_json_and_nvidias_hdf5(flow, real_data, tmp_path):
    config = json.loads((real_data / "formats/aws-do-eks/deepspeed_config_bert_1.5b.json").read_text())
    config["tensorboard"]["output_path"] = str(tmp_path / "efs")
    (tmp_path / "ds.json").write_text(json.dumps(config | {"flops_profiler": {"enabled": True}}))
    options = ["--corpus", real_data / "golden/hdf5-nvidia-fixed", f"--set=deepspeed={tmp_path}/ds.json", "--workers=2"]
    command = flow("deepspeed-1.5b", *options, *SMALL, "--steps=2", "--set=model.hidden_size=32")
    assert (command.json["metrics"]["workers"], command.json["metrics"]["precision"]) == (2, "bf16")
    assert "no effect: flops_profiler.enabled." in command.stderr
    assert "from 1 test files | 65 |" in Path(command.json["report"]).read_text()
    assert list(scalars(tmp_path / "efs/tensorboard", "train/loss")) == [1, 2]


def test_intels_benchmark_leaves_what_its_parsers_read(flow, real_data, tmp_path):
    options = ["--corpus", real_data / "golden/hdf5-mlperf-varlength", f"--set=train.output_dir={tmp_path}/out"]
    command = flow("intel-bert-large", *options, *SMALL, "--steps=12", "--set=model.hidden_size=32")
    assert command.status == 0, command.stderr
    throughput, latency, accuracy = results = yaml.safe_load((tmp_path / "out/results.yaml").read_text())["results"]
    assert [(each["key"], each["unit"]) for each in results] == [
        ("throughput", "sent/s"),
        ("latency", "s"),
        ("accuracy", "perplexity"),
    ]
    assert latency["value"] == pytest.approx(2 / throughput["value"])
    assert accuracy["value"] == pytest.approx(11.02, abs=0.15)  # ln 30522 + ln 2
    assert float(re.search(r"bert_train throughput:  (\S+)  sentences/s", command.stderr)[1]) == throughput["value"]
    assert f"perplexity = {accuracy['value']}" in command.stderr


def test_accelerate_mrpc_fine_tunes_on_two_workers_and_backs_up_each_epoch(server, tmp_path, s3, bucket):
    model = locate_model(TINY_MODEL)
    options = ["--recipe=accelerate-mrpc", "--init-from", model, "--mrpc", texts.write_mrpc(tmp_path / "mrpc", 200)]
    options += ["--workers=2", f"--backup=s3://{bucket}", "--home", tmp_path]
    result = run("run", *options, "--json", **server.environment).json
    assert [name for name, stage in result["stages"].items() if not stage["skipped"]] == ["download", "train", "backup"]
    curve = result["metrics"]["curve"]
    assert [(row["epoch"], row["step"]) for row in curve] == [(0, 2), (1, 4), (2, 6)]
    assert result["metrics"]["tasks"]["mrpc"]["accuracy"] == curve[-1]["accuracy"]
    keys = " ".join(found["Key"] for found in s3.list_objects_v2(Bucket=bucket)["Contents"])
    for part in ("step-00000002/model", "step-00000004/model", "step-00000006/model", "tfevents", "logs/"):
        assert part in keys
    assert "accuracy" in run("run", *options, **server.environment).stdout


@pytest.mark.parametrize(("name", "emit"), [("lddl-128", "tfrecord"), ("hdf5-mlperf-fixed", "hdf5-varlength")])
def test_the_other_golden_folders_train_and_can_be_emitted(flow, real_data, name, emit):
    options = ["--corpus", real_data / "golden" / name, f"--set=balance.emit={emit}", "--set=model.hidden_size=32"]
    result = flow("bert-tiny", *options, *SMALL, "--steps=3").json
    emitted = run("inspect", result["emitted"], "--json").json
    assert (result["metrics"]["steps"], emitted["format"], emitted["masked"] > 0) == (3, emit, True)
    assert len(list(Path(result["emitted"]).iterdir())) == len(emitted["files"])


def test_the_wrong_vocabulary_is_refused_by_the_files_name(flow, real_data, tmp_path):
    wrong = texts.write_vocabulary(tmp_path)
    refused = flow("bert-tiny", "--corpus", real_data / "golden/hdf5-mlperf-fixed", "--tokenizer", wrong, *SMALL)
    assert (refused.status, "part_00000_of_00002.hdf5 does not fit the vocabulary" in refused.error) == (2, True)
