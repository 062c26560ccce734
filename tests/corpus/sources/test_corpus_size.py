import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.settings import CorpusSettings
from corpus.sources.corpus_size import measure
from corpus.sources.files import SourceFile
from tests.support import texts

DOCUMENTS = texts.documents(3000)
WRITERS = {
    "dump.xml": lambda file: file.write_bytes(texts.dump(DOCUMENTS)),
    "dump.xml.gz": lambda file: file.write_bytes(gzip.compress(texts.dump(DOCUMENTS))),
    "text.jsonl": lambda file: file.write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS)),
    "text.parquet": lambda file: pq.write_table(pa.table({"text": DOCUMENTS}), file),
}


@pytest.mark.parametrize("share", [2, 0.5])
@pytest.mark.parametrize("name", WRITERS)
def test_the_whole_of_a_file_or_its_start_tells_how_much_text_it_has(tmp_path, name, share):
    WRITERS[name](file := tmp_path / name)
    source = SourceFile(transport="local", location=str(file), size=file.stat().st_size)
    size = measure([source], CorpusSettings(), int(share * source.size), may_fetch=False)
    assert size.sample[0] == DOCUMENTS[0]
    assert size.text_bytes == pytest.approx(len("".join(DOCUMENTS).encode()), rel=0.1)
