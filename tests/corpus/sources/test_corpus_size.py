import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.settings import CorpusSettings
from corpus.sources.corpus_size import measure
from corpus.sources.files import SourceFile
from tests.support import texts
from tests.support.documents import arrow, crawl, pdf, tarred, wet, word, zipped

DOCUMENTS = texts.documents(3000)
UNFILTERED = CorpusSettings(filter_junk=False, filter_language=False)
JOINED = [DOCUMENTS[0], *("\n".join(DOCUMENTS[start : start + 15]) for start in range(1, 3000, 15))]
FILES = {f"{number:04}.txt": text.encode() for number, text in enumerate(JOINED)}
WRITERS = {
    "dump.xml": lambda file: file.write_bytes(texts.dump(DOCUMENTS)),
    "dump.xml.gz": lambda file: file.write_bytes(gzip.compress(texts.dump(DOCUMENTS))),
    "text.jsonl": lambda file: file.write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS)),
    "text.parquet": lambda file: pq.write_table(pa.table({"text": DOCUMENTS}), file),
    "text.arrow": lambda file: file.write_bytes(arrow({"text": DOCUMENTS}, rows=2000)),
    "text.feather": lambda file: file.write_bytes(arrow({"text": DOCUMENTS}, pa.ipc.new_file, "zstd")),
    "crawl.warc": lambda file: file.write_bytes(b"".join(crawl(JOINED))),
    "crawl.wet.gz": lambda file: file.write_bytes(b"".join(map(gzip.compress, wet(JOINED)))),
    "many.zip": lambda file: file.write_bytes(zipped(FILES)),
    "one.zip": lambda file: file.write_bytes(zipped({"dump.xml": texts.dump(DOCUMENTS)})),
    "many.tar.gz": lambda file: file.write_bytes(tarred(FILES, "gz")),
    "one.tar": lambda file: file.write_bytes(tarred({"dump.xml": texts.dump(DOCUMENTS)})),
}


@pytest.mark.parametrize("share", [2, 0.5])
@pytest.mark.parametrize("name", WRITERS)
def test_the_whole_of_a_file_or_its_start_tells_how_much_text_it_has(tmp_path, name, share):
    WRITERS[name](file := tmp_path / name)
    source = SourceFile(transport="local", location=str(file), size=file.stat().st_size)
    size = measure([source], UNFILTERED, int(share * source.size), may_fetch=False)
    assert size.sample[0] == DOCUMENTS[0]
    assert size.text_bytes == pytest.approx(len("".join(DOCUMENTS).encode()), rel=0.1)


@pytest.mark.parametrize("write", [pdf, word])
def test_a_long_document_is_measured_although_it_is_read_from_its_end(tmp_path, write):
    (file := tmp_path / "document").write_bytes(write(text := "\n".join(DOCUMENTS[:400])))
    source = SourceFile(transport="local", location=str(file), size=file.stat().st_size)
    assert measure([source], CorpusSettings(), 1000, may_fetch=False).text_bytes == pytest.approx(len(text), rel=0.1)
