import threading

import pytest

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.files import files_under
from bert_core.storage.copier import download_files, in_parallel, upload_files
from tests.support.runs import holding


def test_work_runs_at_once_is_heard_and_comes_back_in_order(notices):
    barrier = threading.Barrier(3, timeout=30)

    def work(text):
        barrier.wait()
        warn(text)
        return text.upper()

    assert (list(in_parallel(work, "abc")), sorted(notices)) == (["A", "B", "C"], ["a", "b", "c"])


@pytest.mark.parametrize(("names", "expected"), [(None, [b"1", b"2"]), (["sub/b"], [b"2"]), ([], [])])
def test_a_folder_goes_to_s3_and_back(tmp_path, bucket, names, expected):
    holding({"a": b"1", "sub/b": b"2"})(tmp_path)
    upload_files(tmp_path, f"s3://{bucket}/a folder")
    download_files(f"s3://{bucket}/a folder", tmp_path / "copy", names)
    assert [file.read_bytes() for file in files_under(tmp_path / "copy")] == expected


def test_a_refusal_in_one_of_the_threads_is_explained(tmp_path, s3):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="bucket does not exist"):
        upload_files(tmp_path, "s3://no-such-bucket/folder")
