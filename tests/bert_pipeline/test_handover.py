import os

import pytest

from bert_core.errors import PipelineError
from bert_core.files import file_digest
from bert_pipeline.handover import Handover
from corpus.sources.files import CorpusFile


def test_a_file_that_was_rewritten_is_never_handed_over_under_its_old_digest(tmp_path, store):
    (path := tmp_path / "text.txt").write_text("The first text.")
    file, before = CorpusFile.local(path, file_digest(path)), path.stat()
    path.write_text("The other text.")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(PipelineError, match=r"text\.txt.*changed"):
        Handover(store, shares_no_disk=True).corpus_file(file)
    path.write_text("The first text.")
    assert Handover(store, shares_no_disk=True).corpus_file(file).path.read_text() == "The first text."
