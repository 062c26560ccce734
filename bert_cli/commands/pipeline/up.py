"""`bert-pipeline up` serves the deployments on an embedded Prefect server, and `worker` on the user's own."""

import os
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from bert_cli.server.deployment_options import DeploymentChoices
from bert_cli.server.embedded import Server, embedded_server, require_server
from bert_cli.server.login import LOGIN, keep_login
from bert_core.errors import UserError
from bert_core.workspace import HOME_VARIABLE, Workspace


def serve(port: int, choices: DeploymentChoices) -> None:
    is_home_given, workspace = HOME_VARIABLE in os.environ, _shared_workspace()
    print("Starting Prefect", flush=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(workspace.home / ".locks" / "up", blocking=False))
        except Timeout:
            raise UserError(f"Another `bert-pipeline up` is serving {workspace.home}. Use it, or stop it.") from None
        server = stack.enter_context(embedded_server(workspace, port, preload="bert_cli.server.service"))
        keep_login(server.folder, server.login, server.api_url)

        from bert_cli.server.service import keep_serving  # Prefect reads its settings when it is imported

        keep_serving(workspace, choices, server, _instructions(workspace, server, is_home_given))


def work(choices: DeploymentChoices) -> None:
    way_out = "Without a server of your own, use `bert-pipeline up`."
    if not os.environ.get("PREFECT_API_URL"):
        raise UserError(f"Set PREFECT_API_URL to the address of a Prefect server, ending in /api. {way_out}")
    workspace = _shared_workspace()
    require_server(way_out)

    from bert_cli.server.service import keep_serving

    keep_serving(workspace, choices, None, f"  Home     {workspace.home}\n")


def _shared_workspace() -> Workspace:
    """Returns the workspace, and names it in the environment that the worker hands to every run."""
    workspace = Workspace.current()
    os.environ[HOME_VARIABLE] = str(workspace.home)
    return workspace


def _instructions(workspace: Workspace, server: Server, is_home_given: bool) -> str:
    ours, prefect = (shlex.quote(str(Path(sys.executable).with_name(name))) for name in ("bert-pipeline", "prefect"))
    home = f" --home {shlex.quote(str(workspace.home))}" if is_home_given else ""
    return (
        f"  UI       {server.ui}"
        f"\n  Login    paste the whole line from: cat {shlex.quote(str(server.folder / LOGIN))}"
        f"\n  Log      {workspace.log_file}"
        "\n\nStart a run from the UI, or in another terminal:"
        f'\n\n  eval "$({ours} env{home})"'
        f"\n  {prefect} deployment run bert-pipeline/full --watch"
        "\n\nCtrl-C stops everything."
    )
