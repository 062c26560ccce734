"""Keeps a Ray that we start, on this machine or on a Slurm allocation, apart from other users and other Rays."""

import os
import site
from pathlib import Path

from bert_core.files import write_text

EMBEDDED_ADDRESS = "local"
"""Given as Ray's address, this starts a new Ray on this machine."""
OBJECT_STORE_BYTES = 200 << 20  # tasks exchange paths, not data
USER_HOME_VARIABLE = "BERT_PIPELINE_USER_HOME"


def prepare_private_home(home: Path) -> dict[str, str]:
    """Gives Ray a home folder that only this user can enter, which keeps its token apart from the user's own."""
    home.mkdir(mode=0o700, exist_ok=True)
    home.chmod(0o700)
    # Unless this file exists, the head asks cloud metadata addresses where it is running.
    write_text(home / "ray_bootstrap_config.yaml", "provider: {type: local}\n")
    return {
        "HOME": str(home),
        USER_HOME_VARIABLE: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
    }


def ray_folder_in(private_folder: Path) -> str:
    """Returns Ray's temporary folder. Ray opens it to all users, so it must lie inside a private one."""
    return str(private_folder / "ray")


def return_to_user_home() -> None:
    """Restores HOME once Ray is up, so that `~/.aws` and the model cache are the user's again."""
    if home := os.environ.get(USER_HOME_VARIABLE):
        os.environ["HOME"] = home
