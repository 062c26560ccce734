"""The embedded Prefect server. It listens on loopback behind a login, keeps its state in the workspace, and ends
with the command that started it.
"""

import importlib
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx

from bert_cli.server.login import OWN_LOGIN_VARIABLE, choose_login, server_folder
from bert_core.errors import PipelineError, UserError
from bert_core.files import locked
from bert_core.processes.child import Child
from bert_core.storage.full_disk import naming_a_full_disk
from bert_core.workspace import Workspace

HOST = "127.0.0.1"
START_SECONDS = 300
HEARTBEATS = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}


def prefect_command(*arguments: str) -> list[str]:
    """Returns a command line for `prefect`. Collecting garbage less often makes it start a tenth sooner."""
    program = "import gc; gc.set_threshold(100_000); from prefect.cli import app; app()"
    return [sys.executable, "-P", "-c", program, "--no-prompt", *arguments]


class Server:
    """A Prefect server in a child process. Given a port, it has a UI and a scheduler. Otherwise it serves one run."""

    _child: Child

    def __init__(self, workspace: Workspace, port: int | None) -> None:
        self.folder, self._log = server_folder(workspace), workspace.log_file
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        self.login = choose_login(self.folder)
        self._features = ["--ui", "--scheduler"] if port else ["--no-ui", "--no-scheduler", "--no-late-runs"]
        self.port = _free_port(port)
        self.ui = f"http://{HOST}:{self.port}"
        self.api_url = f"{self.ui}/api"

    @property
    def running(self) -> bool:
        return self._child.running

    def start(self, preload: str = "prefect") -> None:
        """Returns once the server answers. That takes seconds, in which this process imports the module `preload`."""
        _free_port(self.port)  # before a restart, another program may have taken it, and must not be sent the login
        command = prefect_command("server", "start", "--host", HOST, "--port", str(self.port), *self._features)
        with locked(self.folder / "start"):  # two servers must not migrate one database at once
            self._child = Child(command, os.environ | {OWN_LOGIN_VARIABLE: self.login}, self._log, cwd=self.folder)
            try:
                importlib.import_module(preload)
                self._wait_until_healthy()
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        self._child.stop()

    def _wait_until_healthy(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False) as client:  # Prefect's own client would wait longer between its tries
            while self.running and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get(f"{self.api_url}/health").is_success:
                        return
                time.sleep(0.05)
        raise PipelineError(f"The embedded Prefect server did not start. Its output is in {self._log}")


@contextmanager
def embedded_server(workspace: Workspace, port: int | None = None, preload: str = "prefect") -> Iterator[Server]:
    """Starts a server, and points this process and its children at it until the block ends."""
    server = Server(workspace, port)
    with ExitStack() as stack:
        stack.enter_context(_environment(_private_environment(server)))
        with naming_a_full_disk(server.folder):
            server.start(preload)
        stack.callback(server.stop)
        stack.enter_context(naming_a_full_disk(server.folder))  # ends before the server, which gives some room back
        yield server


def require_server(way_out: str) -> None:
    """Checks that the server in PREFECT_API_URL answers Prefect's client, with the user's certificates and login."""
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


def _free_port(port: int | None) -> int:
    """Returns the given port if it is free, or any free port if none is given."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port or 0))
        except OSError as error:
            raise UserError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
        return int(probe.getsockname()[1])


def _private_environment(server: Server) -> dict[str, str]:
    """Returns this process's environment, with the server's Prefect settings in place of the user's own."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    for name in ("NO_PROXY", "no_proxy"):
        kept[name] = ",".join(filter(None, [os.environ.get(name) or os.environ.get(name.swapcase()), HOST]))
    return {
        **kept,
        **HEARTBEATS,
        "PREFECT_HOME": str(server.folder),
        "PREFECT_PROFILES_PATH": str(server.folder / "profiles.toml"),
        "PREFECT_API_URL": server.api_url,
        "PREFECT_API_AUTH_STRING": server.login,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"{server.ui},http://localhost:{server.port}",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(server.folder / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
        # With leases in memory, a restart of the server would take the nightly run's lease away and end the run.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        "PREFECT_SERVER_DATABASE_TIMEOUT": "60",  # SQLite is slow while training takes every core
        "PREFECT_WORKER_QUERY_SECONDS": "2",
    }


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    try:
        _replace_environment(variables)
        yield
    finally:
        _replace_environment(before)


def _replace_environment(variables: dict[str, str]) -> None:
    """Sets the whole environment. Prefect reads it only when it is imported, so it is made to read it again."""
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
    if "prefect" in sys.modules:
        from prefect import context, settings

        with suppress(ValueError):  # a mistake in the user's own Prefect settings is no reason to fail a finished run
            profile = context.GLOBAL_SETTINGS_CONTEXT.profile
            context.GLOBAL_SETTINGS_CONTEXT = context.SettingsContext(profile=profile, settings=settings.Settings())
