import errno
from pathlib import Path

import pytest

from bert_core.cluster.mailbox import RESULT, Mailbox
from bert_core.errors import Problems, TransientError, UserError, explained
from bert_core.storage import full_disk


@pytest.mark.parametrize("kind", [UserError, TransientError])
def test_several_problems_keep_their_kind_in_another_process(tmp_path, kind):
    problems, mailbox = Problems(), Mailbox(str(tmp_path))
    problems.found = {text: kind(text) for text in ("One.", "Two.")}
    with pytest.raises(kind) as raised:
        problems.raise_any()
    assert type(raised.value) is kind
    mailbox.put_failure(RESULT, raised.value)
    with pytest.raises(kind, match="There are 2 problems"):
        mailbox.outcome(RESULT)


def test_a_write_that_finds_no_room_names_the_disk_and_the_way_out():
    assert str(explained(OSError(errno.ENOSPC, "", "/proc/new/file"))) == (
        "No space left on device: the disk at /proc, which holds /proc/new/file, is full. "
        "Make room, for example with `bert-pipeline gc`. Finished work is kept."
    )


def test_an_error_without_a_file_name_gets_the_name_of_the_workspace(tmp_path):
    with pytest.raises(UserError, match=f"which holds {tmp_path}, is full"), full_disk.naming_a_full_disk(tmp_path):
        Path("/dev/full").write_text("more")


def test_any_failure_is_put_down_to_the_disk_only_while_it_is_full(tmp_path, monkeypatch):
    def fail(error, full_below_bytes):
        monkeypatch.setattr(full_disk, "FULL_BELOW_BYTES", 0)
        with full_disk.naming_a_full_disk(tmp_path):
            monkeypatch.setattr(full_disk, "FULL_BELOW_BYTES", full_below_bytes)
            raise error

    with pytest.raises(RuntimeError):
        fail(RuntimeError("Internal Server Error"), 0)
    with pytest.raises(UserError, match="bert-pipeline gc"):
        fail(RuntimeError("Internal Server Error"), 1 << 80)
    with pytest.raises(UserError, match="A mistake"):
        fail(UserError("A mistake."), 1 << 80)
