"""Removes credentials from the parameters that the Prefect server has stored for a flow run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.runtime import flow_run

from bert_core.settings.value_types import hide_credentials


def forget_credentials() -> None:
    """The run will refuse a URL with a password, but by then every user of the UI could read it on the server."""
    given = _as_text(flow_run.parameters, str)
    if (shown := _as_text(flow_run.parameters, hide_credentials)) != given:
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, parameters=shown)


def _as_text(value: Any, convert: Callable[[str], str]) -> Any:
    """Applies `convert` to every string and path inside a value."""
    if isinstance(value, dict):
        return {name: _as_text(item, convert) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(item, convert) for item in value]
    return convert(str(value)) if isinstance(value, str | Path) else value
