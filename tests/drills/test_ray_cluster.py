"""The flow on a Ray cluster of two nodes, through its Jobs API. The nodes have none of our code."""

import json
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from bert_core.backup.mirror import Mirror
from bert_core.storage.store import Store
from tests.drills.conftest import Node
from tests.support.commands import Command, run, wait_for_port, wait_until

CLUSTER = Path(__file__).parents[2] / ".venv/cluster/bin"
TOKEN = secrets.token_hex(16)


class Cluster:
    def __init__(self, nodes, folder, *, shares_disk):
        self.nodes, self.folder, self.shares_disk = nodes, folder, shares_disk
        self.head = nodes[0].address
        self.url = f"http://{self.head}:8265"
        (folder / "node").mkdir()
        for node in nodes:
            self.start(node)
        wait_for_port(8265, self.head)

    def start(self, node):
        home = self.folder / "node"
        environment = {"PATH": f"{CLUSTER}:{os.environ['PATH']}", "PYTHONPATH": "", "HOME": str(home)}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN, "RAY_USAGE_STATS_ENABLED": "0"}
        environment |= {"RAY_TMPDIR": str(home)}
        role = (
            ["--head", "--dashboard-host", self.head] if node is self.nodes[0] else ["--address", f"{self.head}:6379"]
        )
        node.hide(home if self.shares_disk else self.folder)
        # With this file, Ray does not ask cloud metadata addresses where it is.
        node.run("sh", "-c", f"mkdir -p {home}; echo 'provider: {{type: local}}' > {home}/ray_bootstrap_config.yaml")
        there = {"program": CLUSTER / "python", "inside": node.inside, **environment}
        assert "ModuleNotFoundError" in run("-P", "-c", "import bert_core", **there).stderr
        start = ["-m", "ray.scripts.scripts", "start", *role, "--node-ip-address", node.address, "--num-cpus=1"]
        started = run(*start, f"--object-store-memory={100 << 20}", **there)
        assert started.status == 0, started.stderr

    def jobs(self, kind):
        listed = httpx.get(f"{self.url}/api/jobs/", headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60).json()
        return [job["status"] for job in listed if (job["submission_id"] or "").startswith(f"bert-pipeline-{kind}-")]

    def trainers(self):
        return [node.processes("ray::RayTrainWorker") for node in self.nodes]


@pytest.fixture
def start(server, options):
    def start(cluster, *more, token=TOKEN):
        given = [*options, f"--ray-address={cluster.url}", "--workers=2", "--json", *more]
        return Command("run", *given, RAY_AUTH_TOKEN=token, **server.environment)

    return start


@pytest.mark.quick
def test_with_only_s3_in_common_a_run_is_attached_to_again_and_cancelled(nodes, folder, start, s3, bucket):
    def keys():
        return " ".join(found["Key"] for found in s3.list_objects_v2(Bucket=bucket).get("Contents", []))

    def trainings_with_a_checkpoint():
        store = Store(folder / "unused", f"s3://{bucket}/store")
        trainings = set(re.findall(r"(\w+)\.checkpoints/", keys()))
        return sum(bool(Mirror.of(store.checkpoints(key), store).steps()) for key in trainings)

    cluster = Cluster(nodes, folder, shares_disk=False)
    assert "RAY_AUTH_TOKEN" in start(cluster, token="wrong").wait().error
    assert "store on S3" in start(cluster).wait().error

    on_s3 = [f"--set=store=s3://{bucket}/store", f"--backup=s3://{bucket}/backup", "--steps=400"]
    on_s3 += ["--set=evaluate.keep_model=true", "--baseline=start"]
    with start(cluster, *on_s3) as killed:
        wait_until(lambda: ".checkpoints/step-" in keys() or killed.status is not None, 900)
        assert killed.status is None, killed.stderr
        (_,), (second,) = cluster.trainers()
        second.suspend()  # so that training outlasts the flow's restart
        killed.process.kill()
    with start(cluster, *on_s3) as again:
        wait_until(lambda: "Attaching to the Ray job" in again.stderr or again.status is not None)
        second.resume()
        result = again.wait().json
    assert (result["metrics"]["workers"], result["metrics"]["resumed_from_step"]) == (2, 0)
    assert result["metrics"]["heldout_loss"] < result["metrics"]["unigram_loss"]
    assert (cluster.jobs("train"), len(result["metrics"]["tasks"]["mrpc"]["seeds"])) == (["SUCCEEDED"], 2)
    assert f"backup/{result['run']}/checkpoints/step-00000400/model.safetensors" in keys()
    assert Path(result["metrics"]["fine_tuned"]["mrpc"], "model.safetensors").exists()
    assert len(result["metrics"]["baselines"]["start"]["mrpc"]["seeds"]) == 2
    assert not list(folder.glob("home/store/balance/*/*.parquet"))  # shards never passed through the flow's machine
    assert TOKEN not in Path(result["log"]).read_text() + json.dumps(result)

    longer = [*on_s3, "--steps=1000000", "--set=train.checkpoint_every=50", "--init-from", result["model"]]
    with start(cluster, *longer) as cancelled:
        wait_until(lambda: "Training: " in cancelled.stderr or cancelled.status is not None, 900)
        wait_until(lambda: trainings_with_a_checkpoint() == 2 or cancelled.status is not None)
        assert cancelled.status is None, cancelled.stderr
        cluster.trainers()[1][0].kill()
        wait_until(lambda: "Resuming from step" in cancelled.stderr or cancelled.status is not None)
        assert cancelled.status is None, cancelled.stderr
    wait_until(lambda: sorted(cluster.jobs("train")) == ["STOPPED", "SUCCEEDED"], 60)
    wait_until(lambda: not any(cluster.trainers()), 60)


def test_with_a_shared_disk_no_s3_is_needed(nodes, folder, start):
    cluster = Cluster(nodes, folder, shares_disk=True)
    result = start(cluster, "--steps=10", "--until=train").wait().json
    assert (result["metrics"]["workers"], cluster.jobs("preprocess")) == (2, ["SUCCEEDED"])
    assert not list(folder.glob("home/store/jobs/*"))


def test_training_goes_on_when_a_node_leaves_and_takes_one_that_joins(nodes, folder, deployment, small):
    # With no dropout, and a rate at which rounding does not grow, any number of workers gives one loss.
    parameters = small | {"set": [*small["set"], "model.dropout=0", "train.learning_rate=1e-4"]}
    unbroken = deployment.start(folder / "unbroken", parameters).end().home.metrics
    cluster = Cluster(nodes, folder, shares_disk=True)
    parameters |= {"ray_address": cluster.url, "workers": 2}

    too_many = parameters | {"workers": 4, "set": [*parameters["set"], "train.min_workers=3", "train.wait_minutes=0.3"]}
    waited = deployment.start(folder / "home", too_many, RAY_AUTH_TOKEN=TOKEN).end("Failed")
    assert "3 CPUs are needed, and 2 of the cluster's 2 are free" in waited.state["message"]
    assert "Waiting for resources" in waited.home.log

    parameters["set"].append("train.min_workers=1")
    elastic = deployment.start(folder / "home", parameters, RAY_AUTH_TOKEN=TOKEN)
    home = elastic.home
    elastic.reach(lambda: home.step and all(cluster.trainers()))
    nodes.pop().switch_off()
    elastic.reach(lambda: "restarted the workers, 1 of them" in home.log, 600)
    step = home.step
    elastic.reach(lambda: home.step > step)
    # Slowed down, so that there is training left when Ray next looks at the cluster.
    ((alone,),), third = cluster.trainers(), Node(2)
    alone.suspend()
    nodes.append(third)
    cluster.start(third)
    with suppress(psutil.NoSuchProcess):
        while not third.processes("ray::RayTrainWorker") and not elastic.has_ended:
            alone.resume(), time.sleep(0.05), alone.suspend(), time.sleep(1)
        alone.resume()
    metrics = elastic.end().home.metrics
    assert (metrics["workers"], metrics["resumed_from_step"] > step) == (2, True)
    assert metrics["heldout_loss"] == pytest.approx(unbroken["heldout_loss"], abs=1e-3)
    wait_until(lambda: not any(cluster.trainers()), 60)
