"""S3 as a user meets it: with the manual's policy and no more, and with credentials that expire."""

import json
import os
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bert_core.backup.destinations import open_destination, write
from bert_core.backup.mirror import Mirror
from bert_core.backup.restore import restore
from bert_core.backup.save import back_up
from bert_core.cluster import job_watcher as following
from bert_core.cluster import ray_jobs
from bert_core.cluster.jobs import Job
from bert_core.cluster.mailbox import HEARTBEAT, RESULT, Mailbox
from bert_core.errors import TransientError, UserError
from bert_core.storage.store import Spec, Store, discard, publish
from bert_core.workspace import Workspace
from corpus.sources.s3 import list_files
from tests.support.runs import holding, make_run
from tests.support.s3_proxy import S3Proxy

EXPIRED = (400, "ExpiredToken")


@pytest.fixture
def proxy(s3, monkeypatch):
    with S3Proxy(os.environ["AWS_ENDPOINT_URL"]) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


def test_the_documented_policy_allows_a_backup_and_nothing_outside_its_prefix(documented_user, tmp_path, bucket):
    (destination := open_destination(documented_user.url)).check_writable()
    back_up(make_run(tmp_path / "home", weights=bytes(17 << 20))[0], "run1", destination)
    assert restore(Workspace(tmp_path), documented_user.url).damaged == {}
    with pytest.raises(UserError, match="AccessDenied"):
        open_destination(f"s3://{bucket}/other").check_writable()


def test_the_documented_policy_allows_a_store_a_mailbox_and_a_corpus(documented_user, tmp_path):
    here, there = (Store(tmp_path / name, documented_user.url) for name in ("here", "there"))
    open_destination(here.url).check_writable(needs_delete=True)
    here.build(Spec("part", 1), holding({"data": b"text"}))
    assert there.find(Spec("part", 1)).read_file("data").read_text() == "text"
    assert [len(list_files(f"{here.url}{rest}")) for rest in ("", "/part", "/part/*/data")] == [2, 2, 1]

    for step in ("step-1", "step-2"):
        discard(here.checkpoints("key") / "step-1")
        publish(here.checkpoints("key") / step, Spec("checkpoint", 1), holding({"weights": b"1"}))
        Mirror.of(here.checkpoints("key"), here).push()
    Mirror.of(there.checkpoints("key"), there).pull()
    assert [each.name for each in there.checkpoints("key").iterdir()] == ["step-2"]

    (mailbox := Mailbox(f"{here.url}/jobs/one")).put("letter")
    mailbox.destroy()
    assert mailbox.get("letter") is None


def test_without_the_right_to_delete_a_store_is_refused_and_a_backup_is_not(documented_user, monkeypatch, tmp_path):
    for name, value in documented_user.variables(without="s3:DeleteObject").items():
        monkeypatch.setenv(name, value)
    (destination := open_destination(documented_user.url)).check_writable()
    assert back_up(make_run(tmp_path)[0], "run1", destination).changed
    with pytest.raises(UserError, match="s3:DeleteObject"):
        destination.check_writable(needs_delete=True)


def test_a_store_without_conditional_writes_takes_a_backup(proxy, bucket, tmp_path):
    proxy.refuses = {b"If-None-Match": (501, "NotImplemented")}
    back_up(make_run(tmp_path / "home")[0], "run1", open_destination(f"s3://{bucket}"))
    assert restore(Workspace(tmp_path), f"s3://{bucket}").damaged == {}


@pytest.mark.parametrize("use", ["s3fs", "boto3 GET", "boto3 HEAD", "boto3 upload"])
def test_expired_credentials_pass_once_they_are_renewed(documented_user, proxy, monkeypatch, tmp_path, use):
    def renew():
        variables = documented_user.variables()
        lines = [f"{name.lower()} = {value}" for name, value in variables.items()]
        (tmp_path / "credentials").write_text("\n".join(["[default]", *lines]))
        return variables

    for name in (first := renew()):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    mailbox, destination = Mailbox(documented_user.url), open_destination(documented_user.url)
    work = {
        "s3fs": lambda: mailbox.put("name"),
        "boto3 GET": lambda: destination.read("name"),
        "boto3 HEAD": lambda: write(destination, "name", "", may_replace=False),
        "boto3 upload": lambda: write(destination, "name", "text"),
    }[use]
    work()
    proxy.refuses = {first["AWS_ACCESS_KEY_ID"].encode(): EXPIRED}
    renew()
    with pytest.raises(TransientError, match="credentials have expired"):
        work()
    work()


@pytest.mark.parametrize("call", ["read", "holds"])
def test_a_key_that_minio_does_not_know_has_expired_only_if_it_was_temporary(documented_user, monkeypatch, call):
    arguments = {"read": ["name"], "holds": ["name", None]}[call]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "forgotten")
    with pytest.raises(TransientError, match="expired"):
        getattr(open_destination(documented_user.url), call)(*arguments)
    monkeypatch.delenv("AWS_SESSION_TOKEN")
    with pytest.raises(UserError, match="InvalidAccessKeyId"):
        getattr(open_destination(documented_user.url), call)(*arguments)


class JobsApi(BaseHTTPRequestHandler):
    """Its one long job ends, and the follower's credentials are renewed, once a second job has run beside it."""

    def do_GET(self):
        self.answer({"status": "RUNNING"} if self.path.endswith(tuple(self.server.jobs)) else {})

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer({})

    def do_POST(self):
        server = self.server
        if self.path.endswith("/stop"):
            server.stopped.append(self.path)
            return self.answer({})
        submission = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.jobs.append(submission["submission_id"])
        _, _, *arguments = shlex.split(submission["entrypoint"])
        if len(server.jobs) == 1:
            server.proxy.refuses = {b"Credential=": EXPIRED}
        else:
            subprocess.run([sys.executable, *arguments], env=server.own_environment, check=True)
            server.proxy.refuses = {}
            server.heartbeat = (mailbox := Mailbox(arguments[-1])).get(HEARTBEAT)
            mailbox.put_value(RESULT, "trained")
        return self.answer({})

    def answer(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


def test_a_job_on_a_cluster_outlives_the_credentials_of_its_follower(proxy, s3, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "OUTAGE_SECONDS", 0)
    monkeypatch.setattr(Mailbox, "poll_seconds", 0.01)
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    with ThreadingHTTPServer(("127.0.0.1", 0), JobsApi) as api:
        api.proxy, api.jobs, api.stopped = proxy, [], []
        api.own_environment = os.environ | {"AWS_ENDPOINT_URL": s3.meta.endpoint_url}
        threading.Thread(target=api.serve_forever, args=(0.02,), daemon=True).start()
        ray = ray_jobs.RayJobs(Workspace(tmp_path, f"s3://{bucket}"), f"http://127.0.0.1:{api.server_address[1]}")
        try:
            assert ray.call(Job()) == "trained"
        finally:
            ray.close()
            api.shutdown()
    assert (api.stopped, len(api.heartbeat)) == ([], 16)
