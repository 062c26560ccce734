"""The embedded server's login and settings, and a server of the user's own."""

import http.server
import ssl
import subprocess
import threading

import pytest

from bert_cli.server.deployment_options import DeploymentChoices
from bert_cli.server.login import LOGIN, OWN_LOGIN_VARIABLE, choose_login, keep_login
from bert_core.errors import UserError
from tests.support.commands import BIN, run


def test_a_login_is_made_once_and_the_users_own_takes_its_place(tmp_path, monkeypatch):
    made = choose_login(tmp_path)
    assert made != choose_login(tmp_path)
    keep_login(tmp_path, made, "http://127.0.0.1:4200/api")
    assert (choose_login(tmp_path), (tmp_path / LOGIN).stat().st_mode & 0o777) == (made, 0o600)
    monkeypatch.setenv(OWN_LOGIN_VARIABLE, "me:mine")
    assert choose_login(tmp_path) == "me:mine"


def test_env_hands_any_login_to_a_shell(tmp_path):
    assert "Start `bert-pipeline up`" in run("env", "--home", tmp_path).error
    login = """me:it's "$HOME" `pwd` \\ *"""
    keep_login(tmp_path / "prefect", login, "http://127.0.0.1:1/api")
    script = f'eval "$({BIN}/bert-pipeline env)"; printenv PREFECT_API_URL PREFECT_API_AUTH_STRING'
    printed = run("-c", script, program="/bin/sh", BERT_PIPELINE_HOME=str(tmp_path)).stdout
    assert printed.splitlines() == ["http://127.0.0.1:1/api", login]


class Greeter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if "Authorization" in self.headers else 401)
        self.end_headers()
        self.wfile.write(b'"hello"')


@pytest.fixture
def private_server(tmp_path):
    """Its address, and the certificate that it has signed itself."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    names = ["-subj", "/CN=private", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.HTTPServer(("127.0.0.1", 0), Greeter) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/api", certificate
        server.shutdown()


ASK_THRICE = """
import sys
from prefect.settings import temporary_settings, PREFECT_API_AUTH_STRING, PREFECT_API_SSL_CERT_FILE
from bert_cli.server.embedded import require_server
from bert_core.errors import UserError

trusting = {PREFECT_API_SSL_CERT_FILE: sys.argv[1]}
for settings in ({}, trusting, trusting | {PREFECT_API_AUTH_STRING: "me:mine"}):
    try:
        with temporary_settings(settings):
            require_server("")
        print("accepted")
    except UserError as error:
        print(error)
"""


@pytest.mark.slow
def test_a_server_with_a_private_authority_is_reached_with_prefects_settings(private_server, tmp_path):
    url, certificate = private_server
    asked = run("-c", ASK_THRICE, certificate, program="python", PREFECT_API_URL=url, PREFECT_HOME=str(tmp_path))
    untrusted, unknown, accepted = asked.stdout.splitlines()
    assert "PREFECT_API_SSL_CERT_FILE" in untrusted
    assert "wants a login" in unknown
    assert accepted == "accepted"


SERVE_TWICE = """
import os
from bert_cli.server.embedded import embedded_server
from bert_core.workspace import Workspace

before = dict(os.environ)
for _ in range(2):  # Prefect is imported inside the first block, and before the second
    with embedded_server(Workspace.current()) as server:
        from prefect.settings import get_current_settings

        assert get_current_settings().api.url == server.api_url
    assert dict(os.environ) == before
    print(get_current_settings().api.url)
"""


@pytest.mark.slow
def test_the_embedded_server_gives_back_the_environment_and_prefects_settings(tmp_path):
    own = {"PREFECT_API_URL": "http://127.0.0.1:1/api", "PREFECT_HOME": str(tmp_path / "own")}
    served = run("-c", SERVE_TWICE, program="python", BERT_PIPELINE_HOME=str(tmp_path / "home"), **own)
    assert served.stdout.split() == 2 * [own["PREFECT_API_URL"]], served.stderr
    assert not (tmp_path / "own").exists()


def test_two_recipes_of_one_name_cannot_both_be_deployed(tmp_path):
    (tmp_path / "demo.yaml").write_text("extends: demo")
    with pytest.raises(UserError, match="would share their deployments"):
        DeploymentChoices.checked(["demo", str(tmp_path / "demo.yaml")], None, None)


def test_windows_is_pointed_to_wsl():
    refused = run("-c", "import sys; sys.platform = 'win32'; import bert_cli.main", program="python")
    assert (refused.status, "WSL" in refused.error) == (2, True)
