"""The failures that the pipeline explains in one message. Anything else is a bug and keeps its traceback."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_USERS_TO_MEND = (errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG)


class PipelineError(Exception):
    exit_status = 1


class UserError(PipelineError):
    """A mistake in the settings or the input. The message names the cause and the way out. Never retried."""

    exit_status = 2


class WorkspaceFull(UserError):
    """The disk is full, and the system did not say which file it could not write."""


class Diverged(UserError):
    """Training has ruined the model."""


class TransientError(PipelineError):
    """A fault that may be gone in a moment, such as a cut connection. Retried with back-off."""


class Stalled(TransientError):
    """Training is running, and takes no steps."""


class WorkersFailed(PipelineError):
    """Ray has restarted them as often as it may."""


class DamagedOutput(PipelineError):
    """A stored file failed its checksum when it was read. Its folder is rebuilt."""


class Paused(PipelineError):
    """The run was asked to stop, and did so with nothing lost."""

    exit_status = os.EX_TEMPFAIL


def no_room(path: Path | None, number: int = errno.ENOSPC) -> UserError:
    """The error for a full disk. `path` lies on that disk, and is None when the system did not name the file."""
    disk = "the workspace's disk"
    if path:
        mount = next(folder for folder in (path.resolve(), *path.resolve().parents) if os.path.ismount(folder))
        disk = f"the disk at {mount}, which holds {path},"
    kind = UserError if path else WorkspaceFull
    return kind(
        f"{os.strerror(number)}: {disk} is full. Make room, for example with `bert-pipeline gc`. Finished work is kept."
    )


def explained(error: BaseException) -> PipelineError | None:
    """Our own error for one that the user can act on. None for a bug."""
    if not isinstance(error, PipelineError) and (number := re.search(r"\(os error (\d+)\)", str(error))):
        error = OSError(int(number[1]), str(error))  # libraries in Rust, such as safetensors, only quote it
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return no_room(Path(str(error.filename)) if error.filename else None, error.errno)
    if isinstance(error, OSError) and error.errno in _USERS_TO_MEND:
        return UserError(f"{os.strerror(error.errno)}: {error.filename or 'the workspace'}. Finished work is kept.")
    return error if isinstance(error, PipelineError) else None


ERRORS_BY_NAME = {
    kind.__name__: kind
    for kind in (
        PipelineError,
        UserError,
        WorkspaceFull,
        Diverged,
        TransientError,
        WorkersFailed,
        DamagedOutput,
        Paused,
    )
}


def error_name(error: BaseException) -> str:
    """The name under which an error travels to another process: that of its nearest class in `ERRORS_BY_NAME`."""
    return next((kind for kind in type(error).__mro__ if kind in ERRORS_BY_NAME.values()), type(error)).__name__


class Problems:
    """Gathers what is wrong, so that the user hears of all of it at once."""

    def __init__(self) -> None:
        self.found: dict[str, PipelineError] = {}

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except (UserError, TransientError) as error:
            self.found |= error.problems.found if isinstance(error, _Several) else {str(error): error}

    def raise_any(self) -> None:
        """Trying again is worth it only if every one of them may pass."""
        errors = list(self.found.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:
            text = "\n- ".join([f"There are {len(errors)} problems.", *self.found])
            several = (
                _SeveralFaults if all(isinstance(each, TransientError) for each in errors) else _SeveralMistakes
            )(text)
            several.problems = self
            raise several


class _Several(PipelineError):
    problems: Problems


class _SeveralMistakes(_Several, UserError):
    pass


class _SeveralFaults(_Several, TransientError):
    pass
