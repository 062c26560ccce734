"""Drills run in a network namespace with no way out, in which each node gets one of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.drills.deployment import RUNS_PROCESSES, Deployment, processes
from tests.support import texts
from tests.support.commands import wait_until
from tests.support.prepared import TINY
from tests.support.s3_proxy import S3Proxy
from tests.support.served import up

SUBNET = "10.77.0"


def shell(*command):
    subprocess.run(list(map(str, command)), check=True)


class Node:
    """A machine with its own address, name and mounts, and a process table that dies with it."""

    def __init__(self, number):
        self.name, self.address = f"node{number}", f"{SUBNET}.{10 + number}"
        flags = ["--net", "--mount", "--uts", "--pid", "--mount-proc"]
        self._holder = psutil.Popen(
            ["unshare", *flags, "--fork", "--kill-child", "bash", "-c", "sleep infinity & wait"]
        )
        (self._first,) = wait_until(lambda: [each for each in self._holder.children() if each.children()])
        self.inside = ["nsenter", "--target", str(self._first.pid), "--net", "--mount", "--uts", "--pid"]
        shell("ip", "link", "add", self.name, "type", "veth", "peer", "name", "eth0", "netns", self._first.pid)
        shell("ip", "link", "set", self.name, "master", "switch", "up")
        self.run("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            self.run("ip", "link", "set", link, "up")
        self.run("hostname", self.name)
        self.hide("/dev/shm")

    def run(self, *command):
        shell(*self.inside, *command)

    def hide(self, folder):
        self.run("mount", "-t", "tmpfs", "private", folder)

    def processes(self, title):
        ours, found = Path(f"/proc/{self._first.pid}/ns/net").readlink(), []
        for process in psutil.process_iter(["cmdline"]):
            link = Path(f"/proc/{process.pid}/ns/net")
            if title in " ".join(process.info["cmdline"] or []) and link.exists() and link.readlink() == ours:
                found.append(process)
        return found

    def switch_off(self):
        shell("ip", "link", "delete", self.name)
        self._holder.kill()
        self._holder.wait()


@pytest.fixture(scope="session", autouse=True)
def network(tmp_path_factory):
    shares_mounts = Path("/proc/self/ns/mnt").readlink() == Path(f"/proc/{os.getppid()}/ns/mnt").readlink()
    if shares_mounts or set(psutil.net_if_stats()) - {"lo", "sit0", "tunl0"}:
        pytest.exit("Drills must not touch the machine's own network and mounts. Start them with `make drills`.", 2)
    shell("ip", "link", "set", "lo", "up")
    shell("ip", "link", "add", "switch", "type", "bridge")
    shell("ip", "address", "add", f"{SUBNET}.1/24", "dev", "switch")
    shell("ip", "link", "set", "switch", "up")
    names = {"127.0.0.1": "localhost", f"{SUBNET}.1": socket.gethostname()}
    names |= {f"{SUBNET}.{10 + number}": f"node{number}" for number in range(3)}
    hosts = tmp_path_factory.mktemp("etc") / "hosts"
    hosts.write_text("".join(f"{address} {name}\n" for address, name in names.items()))
    shell("mount", "--bind", hosts, "/etc/hosts")


@pytest.fixture(scope="session")
def s3_host(network):
    return f"{SUBNET}.1"


@pytest.fixture(scope="module")
def server(tmp_path_factory, network):
    with up(tmp_path_factory.mktemp("server")) as served:
        yield served


@pytest.fixture(scope="session")
def deployment(tmp_path_factory, network, s3):
    yield (started := Deployment(tmp_path_factory.mktemp("prefect")))
    started.stop()


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The parameters of a run whose loss is always the same, with a checkpoint every 100 steps."""
    inputs = tmp_path_factory.mktemp("inputs")
    settings = [*TINY, "model.dropout=0.1", "train.checkpoint_every=100", "evaluate.tasks=[]"]
    corpus, tokenizer = (
        texts.write_corpus(inputs / "corpus.jsonl", texts.documents(200)),
        texts.write_vocabulary(inputs),
    )
    return {"recipe": "bert-tiny", "corpus": str(corpus), "tokenizer": str(tokenizer), "steps": 1500, "set": settings}


@pytest.fixture
def proxy(s3):
    with S3Proxy(os.environ["AWS_ENDPOINT_URL"]) as running:
        yield running


@pytest.fixture(autouse=True)
def no_leftovers():
    """So that a drill that fails does not fail the next. What wider fixtures started stays."""
    titles = ("flow-run execute", *RUNS_PROCESSES)
    before = set(processes(*titles))
    yield
    for process in set(processes(*titles)) - before:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def nodes():
    running = [Node(0), Node(1)]
    yield running
    for node in running:
        node.switch_off()


@pytest.fixture
def folder():
    """With a short path, for the sake of sockets."""
    yield (path := Path(tempfile.mkdtemp(prefix="drill-", dir="/tmp")))
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def options(folder):
    """Of a small run, with all its files in `folder`."""
    corpus = texts.write_corpus(folder / "corpus.jsonl", texts.documents(200))
    settings = [*TINY, "tokenizer.vocab_size=200", "balance.shards=3", "evaluate.seeds=2", "evaluate.epochs=1"]
    given = ["--recipe=bert-tiny", f"--corpus={corpus}", f"--mrpc={texts.write_mrpc(folder / 'mrpc')}"]
    return [*given, f"--home={folder}/home", *(f"--set={setting}" for setting in settings)]
