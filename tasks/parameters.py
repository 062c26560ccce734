"""A flow run's parameters, as the Prefect server keeps them."""

from typing import Any

from prefect import get_client
from prefect.runtime import flow_run

from bert_core.settings.value_types import hide_credentials


def forget_credentials(parameters: dict[str, Any]) -> None:
    """The run is about to refuse them, but the server has stored them already, for every user of the UI to read."""
    shown = {name: _hidden(value) for name, value in parameters.items()}
    if shown != parameters:
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, parameters=shown)


def _hidden(value: object) -> object:
    if isinstance(value, list):
        return list(map(_hidden, value))
    return hide_credentials(value) if isinstance(value, str) else value
