"""Opens a session inside a Prefect flow, and connects it to the flow run's log, blocks and state."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prefect.runtime import deployment, flow_run

from bert_core.errors import UserError
from bert_core.settings.options import EvaluationOptions, RunOptions
from bert_core.storage.full_disk import naming_a_full_disk
from bert_pipeline.plan.local_checks import require_absolute_paths
from bert_pipeline.plan.request import Request
from bert_pipeline.session import open_session
from tasks.runtime.credentials import credentials_from
from tasks.runtime.flow_log import hide_own_tracebacks, logging_to
from tasks.runtime.redaction import forget_credentials
from tasks.runtime.withdrawal import stopping_when_withdrawn


@contextmanager
def session(options: RunOptions | EvaluationOptions) -> Iterator[Request]:
    """Gives the tasks inside the block a workspace, a log and Ray. It yields the request that `check` takes."""
    if not flow_run.id:
        raise UserError("A session needs a Prefect flow. Open it inside a function that has the decorator `@flow`.")
    hide_own_tracebacks()
    forget_credentials()
    request = Request.of(options)
    if deployment.id:
        require_absolute_paths(request.settings, options.home)
    with ExitStack() as stack:
        stack.enter_context(naming_a_full_disk(request.workspace.home))
        opened = stack.enter_context(open_session(request.settings, request.workspace))
        stack.enter_context(logging_to(opened.workspace.log_file))
        stack.enter_context(stopping_when_withdrawn())
        stack.enter_context(credentials_from(request.settings.credentials_block))
        stack.callback(opened.ray.close)  # Stopping a job may still need the credentials and the log.
        yield request
