"""Reads a retrieval task in BEIR's layout: `corpus.jsonl`, `queries.jsonl`, and judgments in `qrels/`."""

from collections.abc import Iterator
from pathlib import Path

from bert_core.errors import UserError
from bert_core.events import say, warn
from bert_core.results.scores import RANKING_METRICS
from bert_core.settings import CorpusSettings
from corpus.labelled.columns import cell_text
from corpus.labelled.rows import as_number, find_file, read_rows
from corpus.labelled.task import Example, Task
from corpus.readers import read_records
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from corpus.sources.folder_contents import JUDGMENTS


def is_beir(path: Path) -> bool:
    return (path / JUDGMENTS).is_dir()


def read_beir(name: str, folder: Path, corpus: CorpusSettings) -> Task:
    """The test judgments are the dev set, unless there are dev judgments too. The training judgments are not read."""
    options = ReadOptions.of(corpus, "").model_copy(update={"text_field": None, "text_documents": None})
    splits = list(filter(None, (find_file(folder / JUDGMENTS, *names) for names in (["dev", "validation"], ["test"]))))
    if not splits:
        raise UserError(f"{folder / JUDGMENTS} has no test.tsv or dev.tsv, so there is nothing to score.")
    documents, queries = (_texts_by_id(folder, part, options) for part in ("corpus", "queries"))
    numbers = {identifier: number for number, identifier in enumerate(documents)}
    dev, *test = (_judged_queries(file, options, queries, numbers, len(documents)) for file in splits)
    say(f"The task {name} searches {len(documents):,} documents for {len(dev) + sum(map(len, test)):,} queries")
    return Task(
        name=name,
        train=[],
        dev=dev,
        test=test[0] if test else [],
        labels=(),
        metrics=RANKING_METRICS,
        documents=list(documents.values()),
    )


def _texts_by_id(folder: Path, part: str, options: ReadOptions) -> dict[str, str]:
    if not (path := find_file(folder, part)):
        raise UserError(f"{folder} has {JUDGMENTS}/ and no {part}.jsonl. BEIR's layout needs both.")
    texts: dict[str, str] = {}
    for identifier, text in read_rows(path, options, _identified_texts):
        if texts.setdefault(identifier, text) != text:
            raise UserError(f"{path} has two different texts with the id {identifier!r}. Give each its own.")
    return texts


def _identified_texts(file: TextFile) -> Iterator[tuple[str, str]]:
    """A document's title stands before its text, as in BEIR's own scores."""
    for line, record in read_records(file):
        if not (identifier := cell_text(record.get("_id", record.get("id")))) or "text" not in record:
            raise file.error("each record needs the fields '_id' and 'text'.", line)
        yield identifier, f"{cell_text(record.get('title'))} {cell_text(record['text'])}".strip()


def _judged_queries(
    path: Path, options: ReadOptions, queries: dict[str, str], numbers: dict[str, int], documents: int
) -> list[Example]:
    """A relevant document that the corpus lacks is numbered after the others, and counts as missed."""
    grades: dict[str, dict[int, int]] = {}
    for query, document, grade in read_rows(path, options, _judgments):
        if query not in queries:
            raise UserError(f"{path} judges the query {query!r}, which the file of queries lacks.")
        if grade > 0:
            grades.setdefault(query, {})[numbers.setdefault(document, len(numbers))] = grade
    relevant = [number for own in grades.values() for number in own]
    missing = sum(number >= documents for number in relevant)
    if missing == len(relevant):
        raise UserError(f"{path} names no relevant document that the corpus has. Check that the ids are the same.")
    if missing:
        warn(f"{missing:,} of the {len(relevant):,} relevant documents in {path} are not in the corpus.")
    return [Example(queries[query], None, own) for query, own in grades.items()]


def _judgments(file: TextFile) -> Iterator[tuple[str, str, int]]:
    """Reads a query's id, a document's id and a grade from each line. TREC's files have one more column, the second."""
    is_first = True
    for number, line in file.lines():
        if not line.strip():
            continue
        separator = next((each for each in "\t;," if each in line), None)
        cells = [cell.strip().strip('"') for cell in line.strip().split(separator)]
        if len(cells) in (3, 4) and (grade := as_number(cells[-1])) is not None and not grade % 1:
            yield cells[0], cells[-2], int(grade)
        elif not (is_first and len(cells) in (3, 4) and grade is None):  # The first line may be a header.
            raise file.error("expected a query's id, a document's id and a whole number, with tabs between.", number)
        is_first = False
