"""Credentials from a Prefect block, on a real server. The environment's own keys and endpoint never work here."""

import json
import os
import uuid

import pytest

from bert_core.files import files_under
from tests.support import texts
from tests.support.commands import run

pytestmark = pytest.mark.slow
NO_ACCESS = {"AWS_SECRET_ACCESS_KEY": "wrong", "AWS_SESSION_TOKEN": "wrong", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
USE_EACH_BLOCK = """
import os, subprocess, sys
from bert_core.backup.destinations import open_destination
from bert_core.errors import UserError
from tasks.runtime.credentials import credentials_from

url, before = sys.argv[1], dict(os.environ)
child = f"from bert_core.cluster.mailbox import Mailbox; Mailbox({url!r}).put('letter')"
for block in sys.argv[2:]:
    try:
        with credentials_from(block):
            open_destination(url).check_writable()
            subprocess.run([sys.executable, "-c", child], check=True)
        print("works")
    except UserError as error:
        print(error)
    assert os.environ == before
"""


@pytest.fixture(scope="module")
def save_block(server):
    """Stores a document as prefect-aws and Prefect's own Secret do, and returns its `TYPE/NAME`."""
    known = {each["slug"]: each for each in server.post("block_types/filter")}

    def save(kind, data):
        known[kind] = known.get(kind) or server.post("block_types/", name=kind, slug=kind)
        name, type_id = uuid.uuid4().hex, known[kind]["id"]
        fields = {"title": name, "secret_fields": ["aws_secret_access_key", "minio_root_password", "value"]}
        schema = server.post("block_schemas/", block_type_id=type_id, fields=fields)
        server.post("block_documents/", name=name, data=data, block_type_id=type_id, block_schema_id=schema["id"])
        return f"{kind}/{name}"

    return save


def test_each_kind_of_block_reaches_boto3_and_a_childs_s3fs(server, save_block, s3, bucket):
    key, secret = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    client = {"aws_client_parameters": {"endpoint_url": s3.meta.endpoint_url, "verify": True}}
    plain = {"aws_access_key_id": key, "aws_secret_access_key": secret, "endpoint_url": s3.meta.endpoint_url}
    blocks = [
        save_block("minio-credentials", {"minio_root_user": key, "minio_root_password": secret, **client}),
        save_block("secret", {"value": json.dumps(plain)}),
        save_block("secret", {"value": secret}),
        "secret/absent",
    ]
    tried = run("-c", USE_EACH_BLOCK, f"s3://{bucket}", *blocks, program="python", **server.environment | NO_ACCESS)
    assert tried.status == 0, tried.stderr
    first, second, malformed, absent = tried.stdout.splitlines()
    assert (first, second, secret in malformed) == ("works", "works", False)
    assert ("holds no credentials" in malformed, "no block secret/absent" in absent) == (True, True)


def test_a_run_uses_a_block_and_keeps_its_secrets_nowhere(server, save_block, documented_user, s3, bucket, tmp_path):
    variables = documented_user.variables()
    fields = {name.lower(): value for name, value in variables.items()}
    block = save_block("aws-credentials", fields | {"aws_client_parameters": {"endpoint_url": s3.meta.endpoint_url}})
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(200))
    settings = [f"credentials_block={block}", f"store={documented_user.url}", "evaluate.tasks=[]"]
    options = ["--recipe=bert-tiny", "--corpus", corpus, "--until=balance", "--home", tmp_path / "home", "--json"]
    command = run("run", *options, *(f"--set={each}" for each in settings), **server.environment | NO_ACCESS)
    assert command.json["stages"]["balance"]["path"].startswith(documented_user.url)
    checked = run("check", *options, *(f"--set={each}" for each in settings), **server.environment | NO_ACCESS).json
    assert (checked["problems"], checked["cached"]) == ([], ["download", "preprocess", "balance"])

    written = [command.stdout, command.stderr, server.last_run(), server.artifacts(), server.post("logs/filter")]
    written += [file.read_bytes() for file in files_under(tmp_path / "home")]
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    written += [s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys]
    assert block in str(written)
    assert not [name for name, value in variables.items() if value in str(written)]
