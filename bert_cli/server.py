"""The embedded Prefect server: on loopback, with its state in the workspace, and gone when we are."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from bert_core.errors import PipelineError, UserError
from bert_core.files import locked
from bert_core.processes import Child, python_module
from bert_core.workspace import Workspace

HOST = "127.0.0.1"
START_SECONDS = 300


def prefect_command(*arguments: str) -> list[str]:
    return python_module("prefect", "--no-prompt", *arguments)


@contextmanager
def embedded_server(workspace: Workspace, port: int | None = None) -> Iterator[Child]:
    """Points this process, and all that it starts, at the server. Given a port, it has a UI and a scheduler."""
    workspace.prefect.mkdir(exist_ok=True)
    features = ["--ui", "--scheduler"] if port else ["--no-ui", "--no-scheduler", "--no-late-runs"]
    port = _claim(port)
    _use_private_settings(workspace, port)
    command = prefect_command("server", "start", "--host", HOST, "--port", str(port), *features)
    with locked(workspace.prefect / "start"):  # two servers must not migrate one database at once
        server = Child(command, os.environ, workspace.log_file, cwd=workspace.prefect)
        try:
            _wait_until_healthy(server, workspace)
        except BaseException:
            server.stop()
            raise
    try:
        yield server
    finally:
        server.stop()


def require_server(api_url: str) -> None:
    try:
        status = httpx.get(f"{api_url.rstrip('/')}/health", timeout=20).status_code
    except (httpx.TransportError, httpx.InvalidURL):
        status = None
    if status in (None, 404):  # a server that wants a key answers 401, and Prefect's client has the key
        raise UserError(
            "No Prefect server answers at PREFECT_API_URL, which should end in /api. Unset it to use an embedded one."
        )


def _claim(port: int | None) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port or 0))
        except OSError as error:
            raise UserError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
        return int(probe.getsockname()[1])


def _use_private_settings(workspace: Workspace, port: int) -> None:
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]  # these belong to the user's own Prefect: its keys, its profile, its database
    os.environ.update(
        PREFECT_HOME=str(workspace.prefect),
        PREFECT_PROFILES_PATH=str(workspace.prefect / "profiles.toml"),
        PREFECT_API_URL=f"http://{HOST}:{port}/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(workspace.prefect / "ui"),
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


def _wait_until_healthy(server: Child, workspace: Workspace) -> None:
    deadline = time.monotonic() + START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while server.running and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"{os.environ['PREFECT_API_URL']}/health").is_success:
                    return
            time.sleep(0.2)
    raise PipelineError(f"The embedded Prefect server did not start. Its output is in {workspace.log_file}")
