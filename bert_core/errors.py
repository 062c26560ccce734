"""The failures that the pipeline explains in one message. Anything else is a bug and keeps its traceback."""


class PipelineError(Exception):
    exit_status = 1


class UserError(PipelineError):
    """A mistake in the settings or the input. The message names the cause and the way out. Never retried."""

    exit_status = 2


class PassingFault(PipelineError):
    """A fault that may be gone in a moment, such as a cut connection. Retried with back-off."""


class DamagedOutput(PipelineError):
    """A stored file failed its checksum when it was read. Its folder is rebuilt."""


ERRORS_BY_NAME = {kind.__name__: kind for kind in (PipelineError, UserError, PassingFault, DamagedOutput)}
