"""The embedded Prefect server's login, and `bert-pipeline env`, which hands it to a shell."""

import os
import secrets
import shlex
from pathlib import Path

from bert_cli.display import summary
from bert_core.errors import UserError
from bert_core.files import json_digest, replacing
from bert_core.workspace import Workspace

FOLDER_VARIABLE = "BERT_PIPELINE_PREFECT_HOME"
OWN_LOGIN_VARIABLE = "PREFECT_SERVER_API_AUTH_STRING"
LOGIN, ADDRESS = "login", "address"


def server_folder(workspace: Workspace) -> Path:
    """Returns the folder of the server's state. A variable can move it, since SQLite fails on a network disk."""
    if not (named := os.environ.get(FOLDER_VARIABLE)):
        return workspace.prefect
    # The server closes its folder to other users, which must not happen to one that they share, such as /tmp.
    return Path(named).expanduser().absolute() / f"bert-pipeline-{json_digest(str(workspace.home))[:8]}"


def choose_login(folder: Path) -> str:
    """Returns the user's own login, or else the one that `up` has kept, or else a new one."""
    if own := os.environ.get(OWN_LOGIN_VARIABLE):
        if not own.isascii():
            raise UserError(f"Prefect accepts only ASCII in a login. Change {OWN_LOGIN_VARIABLE}, or unset it.")
        return own
    return _read(folder / LOGIN) or f"admin:{secrets.token_urlsafe(24)}"


def keep_login(folder: Path, login: str, api_url: str) -> None:
    """Writes the login and the address where `bert-pipeline env` finds them, readable by their owner only."""
    for name, text in ((LOGIN, login), (ADDRESS, api_url)):
        with replacing(folder / name) as temporary:
            temporary.touch(mode=0o600)
            temporary.write_text(f"{text}\n", encoding="utf-8")


def print_environment(as_json: bool) -> None:
    workspace = Workspace.current()
    folder = server_folder(workspace)
    variables = {"PREFECT_API_URL": _read(folder / ADDRESS), "PREFECT_API_AUTH_STRING": _read(folder / LOGIN)}
    if not all(variables.values()):
        raise UserError(f"{workspace.home} has no server yet. Start `bert-pipeline up`, or give its --home.")
    if as_json:
        summary.print_json(variables)
    else:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8").removesuffix("\n") if file.exists() else ""
