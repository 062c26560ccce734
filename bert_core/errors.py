"""The failures that the pipeline explains in one message. Anything else is a bug and keeps its traceback."""

import errno
import os
import re

_USERS_TO_MEND = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG)


class PipelineError(Exception):
    exit_status = 1


class UserError(PipelineError):
    """A mistake in the settings or the input. The message names the cause and the way out. Never retried."""

    exit_status = 2


class PassingFault(PipelineError):
    """A fault that may be gone in a moment, such as a cut connection. Retried with back-off."""


class DamagedOutput(PipelineError):
    """A stored file failed its checksum when it was read. Its folder is rebuilt."""


class Paused(PipelineError):
    """The run was asked to stop, and did so with nothing lost."""

    exit_status = os.EX_TEMPFAIL


def explained(error: BaseException) -> PipelineError | None:
    """Our own error for one that the user can act on. None for a bug."""
    if not isinstance(error, PipelineError) and (number := re.search(r"\(os error (\d+)\)", str(error))):
        error = OSError(int(number[1]), str(error))  # libraries in Rust, such as safetensors, only quote it
    if isinstance(error, OSError) and error.errno in _USERS_TO_MEND:
        return UserError(f"{os.strerror(error.errno)}: {error.filename or 'the workspace'}. Finished work is kept.")
    return error if isinstance(error, PipelineError) else None


ERRORS_BY_NAME = {kind.__name__: kind for kind in (PipelineError, UserError, PassingFault, DamagedOutput, Paused)}
