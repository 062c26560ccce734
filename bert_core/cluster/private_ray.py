"""The environment of a Ray that we start, on this machine or on a Slurm allocation."""

import os
import site
from pathlib import Path

from bert_core.files import write_text

OBJECT_STORE_BYTES = 200 << 20  # tasks exchange paths, not data
USER_HOME_VARIABLE = "BERT_PIPELINE_USER_HOME"


def private_environment(home: Path) -> dict[str, str]:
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
        # Ray Train asks the dashboard about itself each second, and ours has none. With no address, it would look
        # for one among all the Rays on the machine. This one names no host, so the question fails at once, quietly.
        "RAY_API_SERVER_ADDRESS": "http://*",
    }


def ray_folder_in(private_folder: Path) -> str:
    """Ray opens its temporary folder to all users, so that folder must lie inside a private one."""
    return str(private_folder / "ray")


def return_to_user_home() -> None:
    """Once Ray is up, `~/.aws` must be the user's again."""
    if home := os.environ.get(USER_HOME_VARIABLE):
        os.environ["HOME"] = home
