import os
import subprocess
import sys
import uuid
from pathlib import Path

import boto3
import pytest

from bert_core import events
from bert_core.storage.store import Store
from tests.support.commands import free_port, wait_for_port
from tests.support.mirror import MirrorServer
from tests.support.s3_policy import DocumentedUser


def pytest_configure():
    for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_", "RAY_"))]:
        del os.environ[name]
    os.environ.pop("BERT_PIPELINE_HOME", None)
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="test-key",
        AWS_SECRET_ACCESS_KEY="test-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",  # until a test asks for the S3 server
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        CUDA_VISIBLE_DEVICES="",
        DO_NOT_TRACK="1",
        GOMP_SPINCOUNT="1000",  # as in training/__init__.py, which tests import after torch
    )


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("BERT_PIPELINE_TEST_DATA")):
        pytest.skip("BERT_PIPELINE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def s3_host():
    return "127.0.0.1"


@pytest.fixture(scope="session")
def s3(tmp_path_factory, s3_host):
    """A client of MinIO if BERT_PIPELINE_TEST_MINIO names its program, and else of moto's server."""
    port = free_port()
    if minio := os.environ.get("BERT_PIPELINE_TEST_MINIO"):
        folder = tmp_path_factory.mktemp("minio")
        command = [minio, "server", "--address", f"{s3_host}:{port}", "--certs-dir", folder / "certs", folder / "data"]
    else:
        command = [sys.executable, "-m", "moto.server", "--host", s3_host, "--port", str(port)]
    settings = {
        "MINIO_ROOT_USER": "test-key",
        "MINIO_ROOT_PASSWORD": "test-secret",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_for_port(port, s3_host)
            os.environ["AWS_ENDPOINT_URL"] = f"http://{s3_host}:{port}"
            yield boto3.Session().client("s3")
        finally:
            server.kill()


@pytest.fixture
def bucket(s3):
    name = f"test-{uuid.uuid4().hex[:12]}"
    s3.create_bucket(Bucket=name)
    return name


@pytest.fixture
def documented_user(bucket, monkeypatch):
    """This process and its children may do only what the manual's policy allows, under the returned user's `url`.

    The `s3` client keeps all rights.
    """
    if not os.environ.get("BERT_PIPELINE_TEST_MINIO"):
        pytest.skip("moto enforces no policy, and BERT_PIPELINE_TEST_MINIO is not set")
    user = DocumentedUser(bucket)
    for name, value in user.variables().items():
        monkeypatch.setenv(name, value)
    return user


@pytest.fixture
def mirror():
    with MirrorServer() as server:
        yield server


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def notices():
    texts = []
    with events.listening(lambda event: texts.append(event.text) if isinstance(event, events.Notice) else None):
        yield texts
