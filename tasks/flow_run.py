"""What every flow does around its work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bert_core.storage.disk import naming_a_full_disk
from bert_core.workspace import Workspace
from tasks.logs import logging_to
from tasks.parameters import forget_credentials
from tasks.withdrawal import stopping_when_withdrawn


@contextmanager
def running_flow(parameters: dict[str, Any]) -> Iterator[None]:
    forget_credentials(parameters)
    workspace = Workspace.current()
    with naming_a_full_disk(workspace.home), logging_to(workspace.log_file), stopping_when_withdrawn():
        yield
