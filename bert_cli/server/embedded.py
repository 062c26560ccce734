"""The embedded Prefect server: on loopback, behind a login, with its state in the workspace, and gone when we are."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from bert_cli.server.login import OWN_LOGIN_VARIABLE, choose_login, server_folder
from bert_core.errors import PipelineError, UserError
from bert_core.files import locked
from bert_core.processes.child import Child, python_module
from bert_core.storage.disk import naming_a_full_disk
from bert_core.workspace import Workspace

HOST = "127.0.0.1"
START_SECONDS = 300
HEARTBEATS = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}


def prefect_command(*arguments: str) -> list[str]:
    return python_module("prefect", "--no-prompt", *arguments)


class Server:
    """Given a port, it has a UI and a scheduler."""

    _child: Child

    def __init__(self, workspace: Workspace, port: int | None) -> None:
        self.folder, self._log = server_folder(workspace), workspace.log_file
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        self.login = choose_login(self.folder)
        self._features = ["--ui", "--scheduler"] if port else ["--no-ui", "--no-scheduler", "--no-late-runs"]
        self.port = _claim(port)
        self.ui = f"http://{HOST}:{self.port}"
        self.api_url = f"{self.ui}/api"

    @property
    def running(self) -> bool:
        return self._child.running

    def start(self) -> None:
        _claim(self.port)  # before a restart, another program may have taken it, and must not be sent the login
        command = prefect_command("server", "start", "--host", HOST, "--port", str(self.port), *self._features)
        with locked(self.folder / "start"):  # two servers must not migrate one database at once
            self._child = Child(command, os.environ | {OWN_LOGIN_VARIABLE: self.login}, self._log, cwd=self.folder)
            try:
                self._wait_until_healthy()
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        self._child.stop()

    def _wait_until_healthy(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False) as client:  # Prefect's own client would take seconds to import
            while self.running and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get(f"{self.api_url}/health").is_success:
                        return
                time.sleep(0.2)
        raise PipelineError(f"The embedded Prefect server did not start. Its output is in {self._log}")


@contextmanager
def embedded_server(workspace: Workspace, port: int | None = None) -> Iterator[Server]:
    """Points this process, and all that it starts, at the server. Import Prefect only afterwards."""
    server = Server(workspace, port)
    _use_private_settings(server)
    with naming_a_full_disk(server.folder):
        server.start()
    try:
        with naming_a_full_disk(server.folder):  # before the server stops, which gives some room back
            yield server
    finally:
        server.stop()


def require_server(way_out: str) -> None:
    """Asks the server in PREFECT_API_URL with Prefect's own client, and so with the user's certificates and login."""
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello().json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, OSError) as error:
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
            problem = (
                'The Prefect server in PREFECT_API_URL wants a login. For that of `up`, eval "$(bert-pipeline env)". '
                "For another, set PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
            )
        elif isinstance(error, OSError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
            problem = (
                "The certificate of the Prefect server in PREFECT_API_URL cannot be verified. "
                "Name the PEM file of its authority in PREFECT_API_SSL_CERT_FILE."
            )
        else:
            problem = f"No Prefect server answers at PREFECT_API_URL, which should end in /api. {way_out}"
        raise UserError(problem) from None


def _claim(port: int | None) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port or 0))
        except OSError as error:
            raise UserError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
        return int(probe.getsockname()[1])


def _use_private_settings(server: Server) -> None:
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]  # these belong to the user's own Prefect: its keys, its profile, its database
    os.environ.update(
        HEARTBEATS,
        PREFECT_HOME=str(server.folder),
        PREFECT_PROFILES_PATH=str(server.folder / "profiles.toml"),
        PREFECT_API_URL=server.api_url,
        PREFECT_API_AUTH_STRING=server.login,
        PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS=f"{server.ui},http://localhost:{server.port}",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(server.folder / "ui"),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        DO_NOT_TRACK="1",
        # In memory, a restart of the server would take the nightly run's lease away and end the run.
        PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE="prefect.server.concurrency.lease_storage.filesystem",
        PREFECT_SERVER_DATABASE_TIMEOUT="60",  # SQLite is slow while training takes every core
        PREFECT_WORKER_QUERY_SECONDS="2",
    )
    for name in ("NO_PROXY", "no_proxy"):
        os.environ[name] = ",".join(filter(None, [os.environ.get(name) or os.environ.get(name.swapcase()), HOST]))
