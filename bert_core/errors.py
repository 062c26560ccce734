"""The failures that the pipeline explains in one message. Anything else is a bug and keeps its traceback."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_USER_CAN_FIX = (errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG)


class PipelineError(Exception):
    exit_status = 1
    parts: Sequence["PipelineError"] = ()
    """If this error reports several problems at once, these are the single ones."""


class UserError(PipelineError):
    """The settings or the input are wrong. The message names the cause and the way out, and nothing is retried."""

    exit_status = 2


class WorkspaceFull(UserError):
    """The disk is full, and the system did not say which file it could not write."""


class Diverged(UserError):
    """Training has become unstable, and the model is ruined."""


class TransientError(PipelineError):
    """The fault may be gone in a moment, as a cut connection may, so the work is retried with back-off."""


class Stalled(TransientError):
    """Training is running, and takes no steps."""


class WorkersFailed(PipelineError):
    """Training's workers have failed again after the last restart that Ray is allowed."""


class DamagedOutput(PipelineError):
    """A stored file failed its checksum when it was read. Its folder is rebuilt."""


class Paused(PipelineError):
    """The run was asked to stop, and did so with nothing lost."""

    exit_status = os.EX_TEMPFAIL


def no_room(path: Path | None, number: int = errno.ENOSPC) -> UserError:
    """Returns the error for a full disk. `path` lies on that disk, or is None if the system did not name the file."""
    disk = "the workspace's disk"
    if path:
        mount = next(folder for folder in (path.resolve(), *path.resolve().parents) if os.path.ismount(folder))
        disk = f"the disk at {mount}, which holds {path},"
    kind = UserError if path else WorkspaceFull
    return kind(
        f"{os.strerror(number)}: {disk} is full. Make room, for example with `bert-pipeline gc`. Finished work is kept."
    )


def explained(error: BaseException) -> PipelineError | None:
    """Turns an error that the user can act on into one of ours. Returns None for any other, which is a bug."""
    if not isinstance(error, PipelineError) and (number := re.search(r"\(os error (\d+)\)", str(error))):
        error = OSError(int(number[1]), str(error))  # libraries in Rust, such as safetensors, only quote it
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return no_room(Path(str(error.filename)) if error.filename else None, error.errno)
    if isinstance(error, OSError) and error.errno in _USER_CAN_FIX:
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
    """Names the error's nearest class in `ERRORS_BY_NAME`, so that another process can raise it again."""
    return next((kind for kind in type(error).__mro__ if kind in ERRORS_BY_NAME.values()), type(error)).__name__


class Problems:
    """Gathers what is wrong, so that the user hears of all of it at once."""

    def __init__(self) -> None:
        self.found: dict[str, PipelineError] = {}

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Records a user's mistake or a transient fault that the block raises, and goes on after the block."""
        try:
            yield
        except (UserError, TransientError) as error:
            self.found |= {str(each): each for each in error.parts or [error]}

    def raise_any(self) -> None:
        """Raises all that was found as one error, which is transient only if every one of them is."""
        errors = list(self.found.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:
            kind = TransientError if all(isinstance(each, TransientError) for each in errors) else UserError
            combined = kind("\n- ".join([f"There are {len(errors)} problems.", *self.found]))
            combined.parts = errors
            raise combined
