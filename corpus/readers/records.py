"""Turns records with named fields into documents, after choosing the field that holds the text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from corpus.readers.document import Document, join_paragraphs
from corpus.readers.files.decoding import UNDECODED
from corpus.readers.files.text_file import TextFile
from corpus.readers.wikiextractor import article

Record = Mapping[str, Any]

TEXT_NAMES = {"text", "content", "contents", "body", "article", "document", "full_text", "raw_content", "sentence"}
QUERY_NAMES = ("query", "question", "anchor")
PASSAGE_NAMES = ("positive", "pos", "passage", "document", "context", "text", "answer")
RELEVANCE_NAMES = ("label", "score", "relevance", "relevant")
SAMPLE_RECORDS = 200
_DOMINANCE = 3
"""If no field has one of `TEXT_NAMES`, the text is in the field that is this many times as long as any other."""


def normal_name(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def documents_of_records(
    file: TextFile, records: Iterable[tuple[int, Record]], sample: Sequence[Record] = ()
) -> Iterator[Document]:
    """Yields a document for each record. The text's field is chosen from `sample`, or else from the first records."""
    records = iter(records)
    first = [] if sample else list(islice(records, SAMPLE_RECORDS))
    if not (sample := sample or [record for _, record in first]):
        return
    query, passage = _pair_fields(file, sample)
    field = passage or choose_text_field(file, sample)
    for line, record in chain(first, records):
        fields = record if field in record else {normal_name(name): value for name, value in record.items()}
        text = fields.get(field, ...)
        if query and _is_labelled_as_mismatch(record):
            file.drops.add("documents: a pair that is labelled as no match")
            continue
        if query and isinstance(text, list):  # These are several passages, and not the paragraphs of one.
            text = text[:1]
        if isinstance(text, list) and all(isinstance(paragraph, str) for paragraph in text):
            text = "\n".join(text)
        elif isinstance(text, bytes):  # Some writers of Parquet do not mark their strings.
            with suppress(UnicodeDecodeError):
                text = text.decode()
        if not isinstance(text, str | None):
            file.skip_record(f"the field {field!r} {'is missing' if text is ... else 'holds no text'}", line)
            continue
        identifiers = (str(record[name]) for name in ("id", "ID", "Id") if record.get(name) not in (None, ""))
        identifier = next(identifiers, None)
        lines = (text or "").splitlines()
        if "curid=" in str(record.get("url")) and isinstance(record.get("title"), str):  # WikiExtractor's --json
            document = article(lines, line, identifier, record["title"])
        else:
            document = Document(join_paragraphs(lines), line, identifier)
        if file.options.finds_queries and not document.title:
            document = _with_query(document, record, query)
        # JSON can spell half of a surrogate pair, as in a tweet cut short. UTF-8 cannot.
        if not file.met_bad_bytes and not document.text.isascii():
            document = document._replace(text=UNDECODED.sub("\ufffd", document.text))
        yield document


def _pair_fields(file: TextFile, sample: Sequence[Record]) -> tuple[str | None, str | None]:
    """Returns the fields of the query and of its passage, if the records are pairs for an embedder."""
    names = {normal_name(name) for record in sample for name in record} if file.options.finds_queries else set()
    passages = list(map(normal_name, file.options.text_field or PASSAGE_NAMES))
    query, passage = (next((name for name in usual if name in names), None) for usual in (QUERY_NAMES, passages))
    if query and passage and query != passage:
        return query, passage
    if query and not passage:
        file.drops.guesses.setdefault(
            "read as documents, since no column of passages goes with the queries; corpus.text_field names one",
            file.name,
        )
    return None, None


def _is_labelled_as_mismatch(record: Record) -> bool:
    grades = (str(value).strip().lower() for name, value in record.items() if normal_name(name) in RELEVANCE_NAMES)
    return any(grade in ("0", "0.0", "-1", "false", "no") for grade in grades)


def _with_query(document: Document, record: Record, query_field: str | None) -> Document:
    """A text that begins with its title loses that beginning, which would give the title away."""
    given = next((value for name, value in record.items() if normal_name(name) == (query_field or "title")), None)
    if not (query := " ".join(UNDECODED.sub("\ufffd", given).split()) if isinstance(given, str) else ""):
        return document
    if query_field:
        return document._replace(title=query, is_pair=True)
    return document._replace(title=query, text=document.text.removeprefix(query).strip() or document.text)


def choose_text_field(file: TextFile, sample: Sequence[Record]) -> str:
    lengths: Counter[str] = Counter()
    for record in sample:
        lengths.update({normal_name(name): _text_length(value) for name, value in record.items()})
    if given := file.options.text_field:
        if present := [name for name in map(normal_name, given) if name in lengths]:
            return present[0]
        problem = f"there is no column or field {' or '.join(map(repr, given))}"
    else:
        named = [name for name in lengths if name in TEXT_NAMES]
        if "text" in named:
            return "text"
        ranked = [*sorted(((lengths[name], name) for name in lengths), reverse=True), (0, ""), (0, "")]
        if len(named) == 1 and _DOMINANCE * lengths[named[0]] >= ranked[0][0]:
            return named[0]
        # A field with a telling name may be empty in the first records alone.
        if ranked[0][0] > _DOMINANCE * ranked[1][0] and all(lengths[name] for name in named):
            return ranked[0][1]
        problem = "it is not plain which column or field holds the text"
    names = list(dict.fromkeys(name for record in sample for name in record))[:30]
    raise file.error(
        f"{problem}. It has {', '.join(map(repr, names))}. "
        "Name one with --set corpus.text_field=NAME, or for files that differ, with 'corpus.text_field=[NAME, OTHER]'."
    )


def _text_length(value: object) -> int:
    """Measures the prose in a value. Numbers, dates and URLs count for nothing, and nested text counts in full."""
    if isinstance(value, list):
        return sum(len(str(item)) for item in value if isinstance(item, str | dict))
    if isinstance(value, dict | bytes):
        return len(str(value))
    if not isinstance(value, str):
        return 0
    is_code = value.isascii() and " " not in value.strip() and not value.strip(".!?").isalpha()
    return len(value) if not is_code and any(map(str.isalpha, value)) else 0
