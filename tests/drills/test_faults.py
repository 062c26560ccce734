"""Faults of everything around a deployment's run."""

import bz2
import json
import shutil
from contextlib import suppress

import pytest

from bert_core.cluster.job_watcher import LAST_CHECKPOINT_SECONDS
from tests.drills.conftest import shell
from tests.drills.deployment import RUNS_PROCESSES, FlowRun, Home, processes
from tests.support import texts
from tests.support.commands import Command, run, wait_until
from tests.support.prepared import flip_byte
from tests.support.s3_proxy import FAULTS
from tests.support.served import up


@pytest.fixture(scope="module")
def unbroken(deployment, small, tmp_path_factory):
    return deployment.start(tmp_path_factory.mktemp("unbroken"), small).end().home.metrics["heldout_loss"]


def with_settings(parameters, *settings):
    return parameters | {"set": [*parameters["set"], *settings]}


def fill_disk(folder):
    with suppress(OSError), (folder / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))


def frozen_trainer():
    (trainer,) = processes("ray::RayTrainWorker")
    trainer.suspend()
    return trainer


def test_a_cancel_saves_a_checkpoint_and_a_restart_of_the_server_costs_nothing(deployment, small, unbroken, folder):
    cancelled = deployment.start(folder, with_settings(small, "train.checkpoint_every=1000000"))
    home = cancelled.home
    cancelled.reach(lambda: home.glob("store/train/*.checkpoints/tensorboard"))
    trainer = frozen_trainer()
    cancelled.cancel()
    wait_until(lambda: home.glob("ray/job-*/pause"), 60)
    trainer.resume()
    cancelled.end("Cancelled").home.assert_clean()
    saved = home.step
    assert 0 < saved < small["steps"]

    rerun = deployment.start(folder, small)
    rerun.reach(lambda: (step := home.step) > saved and step)
    deployment.server.process.kill()
    step = home.step
    wait_until(lambda: home.step > step)
    trainer = frozen_trainer()
    deployment.start_server()
    trainer.resume()
    rerun.end().home.assert_clean()
    assert (home.metrics["resumed_from_step"], home.metrics["heldout_loss"]) == (saved, unbroken)


@pytest.mark.parametrize("stop", ["cancel of a slow step", "cancel after the worker's death", "SIGTERM to the worker"])
def test_a_run_that_is_stopped_saves_a_checkpoint(deployment, small, folder, stop):
    stopped = deployment.start(folder, with_settings(small, "train.checkpoint_every=1000000") | {"steps": 1_000_000})
    home = stopped.home
    stopped.reach(lambda: home.glob("ray/job-*/stepping"), 600)
    if stop == "cancel of a slow step":
        trainer, flow = frozen_trainer(), home.flow_process
        stopped.cancel()
        wait_until(lambda: not flow.is_running())  # Prefect's worker has killed it
        trainer.resume()
        wait_until(lambda: not processes(*RUNS_PROCESSES), LAST_CHECKPOINT_SECONDS + 30)  # Ray outlives the flow
    elif stop == "cancel after the worker's death":
        deployment.kill_worker()
        stopped.cancel()
    else:
        deployment.worker.process.terminate()
        assert deployment.worker.wait().survivors() == []
        deployment.start_worker()
    stopped.end("Crashed" if "SIGTERM" in stop else "Cancelled")
    wait_until(lambda: home.step, 120)
    home.assert_clean()


def test_training_that_stalls_is_ended_and_retried(deployment, small, unbroken, folder):
    stalled = deployment.start(folder, with_settings(small, "train.stall_minutes=0.3"))
    stalled.reach(lambda: stalled.home.step)
    frozen_trainer()
    home = stalled.end().home
    home.assert_clean()
    assert "has taken no step in 0.3 minutes" in home.log
    assert (home.metrics["resumed_from_step"] > 0, home.metrics["heldout_loss"]) == (True, unbroken)


@pytest.mark.quick
def test_s3_fails_in_backup_and_restore_and_the_machine_is_lost(deployment, small, unbroken, folder, proxy, s3, bucket):
    def backed_up():
        keys = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket).get("Contents", [])]
        manifests = [json.load(s3.get_object(Bucket=bucket, Key=key)["Body"]) for key in keys if "unfinished" in key]
        paths = [entry["path"] for manifest in manifests for entry in manifest["files"]]
        return max((int(path.split("/")[1][5:]) for path in paths if "step-" in path), default=0)

    parameters = small | {"backup": f"s3://{bucket}/runs"}
    lost = deployment.start(folder / "lost", parameters, AWS_ENDPOINT_URL=proxy.url)
    home = lost.home
    lost.reach(backed_up)
    trainer = frozen_trainer()
    for number, fault in enumerate(FAULTS, 1):
        proxy.fault, step = fault, home.step
        trainer.resume()
        lost.reach(lambda step=step: home.step >= step + 200)
        trainer.suspend()
        lost.reach(lambda number=number: home.log.count("The checkpoints' backup is delayed") == number)
        assert backed_up() < home.step
        proxy.fault = None
        lost.reach(lambda number=number: home.log.count("The backup has caught up") == number)
        lost.reach(lambda: backed_up() == home.step)
    step = home.step
    home.flow_process.kill()
    lost.end("Crashed").home.assert_clean()
    shutil.rmtree(home.path)

    for fault in FAULTS:
        proxy.fault = fault
        with Command(
            "restore", f"s3://{bucket}/runs", "--home", folder / fault, "--json", AWS_ENDPOINT_URL=proxy.url
        ) as restore:
            wait_until(lambda restore=restore: "Trying again" in restore.stderr or restore.status is not None)
            assert restore.status is None, restore.stderr
            proxy.fault = None
            assert (restore.wait().json["step"], restore.json["model"]) == (step, None)
    home = deployment.start(folder / FAULTS[-1], parameters).end().home
    assert (home.metrics["resumed_from_step"], home.metrics["heldout_loss"]) == (step, unbroken)
    keys = [each["Key"].split("/", 2)[2] for each in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    assert {key.split("/")[1] for key in keys if "step-" in key} == {each.name for each in home.checkpoints}
    assert "unfinished.json" not in keys


def test_a_mirror_misbehaves(deployment, small, folder, mirror):
    dump = bz2.compress(texts.dump(texts.documents(200)))
    parameters = with_settings(small, f"corpus.mirror={mirror.url}") | {"corpus": "wikipedia:en", "steps": 100}
    mirror.add_dump("20260101", [dump])
    expected = deployment.start(folder / "unbroken", parameters).end().home.metrics["heldout_loss"]
    (path,) = [path for path in mirror.files if path.endswith(".bz2")]

    del mirror.files[path]
    assert "answered 404" in deployment.start(folder, parameters).end("Failed").state["message"]
    mirror.files[path] = b"<html>Down for maintenance</html>"
    failed = deployment.start(folder, parameters).end("Failed")
    assert "is a web page" in failed.state["message"]
    assert not failed.home.glob("store/file/*/manifest.json")

    mirror.files[path], mirror.ignores_ranges, mirror.cut_at, mirror.data_statuses = dump, True, [1000], [429, 429]
    home = deployment.start(folder, parameters).end().home
    home.assert_clean()
    assert ("answered 429" in home.log, mirror.cut_at, home.metrics["heldout_loss"]) == (True, [], expected)


def test_the_disk_fills_and_then_bytes_flip_in_a_shard_and_a_checkpoint(deployment, small, unbroken, folder):
    shell("mount", "-t", "tmpfs", "-o", "size=40m", "small", folder)
    full = deployment.start(folder, small)
    home = full.home
    full.reach(lambda: home.step >= 300)
    fill_disk(folder)
    assert f"No space left on device: the disk at {folder}," in full.end("Failed").state["message"]
    home.assert_clean()

    (folder / "ballast").unlink()
    *_, before, newest = home.checkpoints
    flip_byte(newest / "optimizer.safetensors")
    flip_byte(home.glob("store/balance/*/*.parquet")[0])
    deployment.start(folder, small).end().home.assert_clean()
    assert (home.metrics["resumed_from_step"], home.metrics["heldout_loss"]) == (int(before.name[5:]), unbroken)
    assert "Going back to the stage that makes it" in home.log
    shell("umount", "--lazy", folder)


def test_a_full_disk_under_the_embedded_server_gets_one_message(small, folder):
    shell("mount", "-t", "tmpfs", "-o", "size=100m", "small", folder)
    options = [f"--{name}={small[name]}" for name in ("recipe", "corpus", "tokenizer")]
    options += ["--steps=1000000", *(f"--set={setting}" for setting in small["set"])]
    with Command("run", "--json", "--home", folder / "home", *options) as training:
        wait_until(lambda: Home(folder / "home").step or training.status is not None, 600)
        fill_disk(folder)
        training.wait()
    for failed in (training, run("run", "--json", "--home", folder / "home", *options)):
        assert (failed.status, f"the disk at {folder}," in failed.error, "gc`" in failed.error) == (2, True, True)
        assert json.loads(failed.stdout) == {"status": "failed", "error": failed.error.removeprefix("Error: ")}
    shell("umount", "--lazy", folder)


def test_up_lives_through_a_full_disk(small, folder):
    shell("mount", "-t", "tmpfs", "-o", "size=200m", "small", folder)
    home = Home(folder / "home")
    with up(home.path) as served:

        def start(**changes):
            full = served.get("deployments/name/bert-pipeline/full")["id"]
            return FlowRun(
                served, served.post(f"deployments/{full}/create_flow_run", parameters=small | changes)["id"], home
            )

        training = start(steps=1_000_000)
        training.reach(lambda: home.step, 600)
        flow = served.command.only("prefect.engine")
        fill_disk(folder)
        wait_until(lambda: not flow.is_running())
        assert f"the disk at {folder}," in served.command.stdout
        (folder / "ballast").unlink()
        wait_until(lambda: training.has_ended)
        assert "bert-pipeline gc" in training.state["message"]
        start(until="balance").end()
        assert "Traceback" not in served.command.stdout + served.command.stderr
    shell("umount", "--lazy", folder)


def test_runs_that_start_together_share_what_they_can(deployment, small, unbroken, folder):
    runs = [deployment.start(folder, each) for each in (small, small, with_settings(small, "train.seed=1"))]
    for each in runs:
        home = each.end().home
    home.assert_clean()
    losses = [json.loads(file.read_text())["heldout_loss"] for file in home.glob("store/train/*/metrics.json")]
    assert (len(set(losses)), unbroken in losses, len(home.glob("store/balance/*/manifest.json"))) == (2, True, 1)
    assert home.log.count("INFO train: Training for") == 2
    assert f"Waiting for another run that is writing {folder}/runs/" in home.log
