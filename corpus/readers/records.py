"""Turns records with named fields into documents, after choosing the field that holds the text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from corpus.readers.document import Document, join_paragraphs
from corpus.readers.field_values import flattened, prose_length
from corpus.readers.files.decoding import UNDECODED
from corpus.readers.files.text_file import TextFile
from corpus.readers.wikiextractor import article

Record = Mapping[str, Any]

TEXT_NAMES = {"text", "content", "contents", "body", "article", "document", "full_text", "raw_content", "sentence"}
QUERY_NAMES = ("query", "question", "anchor")
PASSAGE_NAMES = ("positive", "pos", "passage", "document", "context", "text", "answer")
RELEVANCE_NAMES = ("label", "score", "relevance", "relevant")
SAMPLE_RECORDS = 200
LONG_SAMPLE_RECORDS, LONG_SAMPLE_CHARACTERS = 20_000, 4 << 20
"""Where the names leave open which field holds the text, the sample grows until it reaches one of these sizes."""
WATCHED_EVERY = 17
PROSE_CHARACTERS = 150
"""A field that is this long on average is more than a title."""
DOMINANCE = 3
"""If no field has one of `TEXT_NAMES`, the text is in the field that is this many times as long as any other."""


def normal_name(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def documents_of_records(
    file: TextFile, records: Iterable[tuple[int, Record]], sample: Sequence[Record] = ()
) -> Iterator[Document]:
    """Yields a document for each record. The text's field is chosen from `sample`, or else from the first records."""
    records = iter(records)
    first = [] if sample else first_records(file, records)
    if not (sample := [flattened(record) for record in sample or (record for _, record in first)]):
        return
    query, passage = _pair_fields(file, sample)
    field = passage or choose_text_field(file, sample)
    watch = None if passage or _is_certain(file, [field]) else _FieldWatch(field, sample)
    if watch and len(sample) == 1 and field.rpartition(".")[2] not in TEXT_NAMES:
        _require_prose(file, _value_of(sample[0], field))
    for line, record in chain(first, records):
        text = record[field] if field in record else _value_of(record, field)
        for other in (file.options.text_field or ()) if text is ... else ():
            if (text := _value_of(record, normal_name(other))) is not ...:
                break
        if watch:
            watch.add(record, text)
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
    if watch and (rival := watch.rival()):
        raise file.error(
            f"its first records have their text in {field!r}, and the later ones far more in {rival!r}. "
            "Name one with --set corpus.text_field=NAME."
        )


def first_records(file: TextFile, records: Iterator[tuple[int, Record]]) -> list[tuple[int, Record]]:
    """Takes the records from which the text's field is chosen. That field may be empty in the first few hundred."""
    first, names, characters = [], set[str](), 0
    for line, record in records:
        first.append((line, record))
        flat = flattened(record)
        names.update(flat)
        characters += sum(len(str(value)) for value in flat.values())
        is_long = len(first) >= LONG_SAMPLE_RECORDS or characters >= LONG_SAMPLE_CHARACTERS
        if len(first) % SAMPLE_RECORDS == 0 and (is_long or _is_certain(file, names)):
            break
    return first


def _require_prose(file: TextFile, value: object) -> None:
    """A file of settings is one record too, and its longest value is a single word."""
    words = value if isinstance(value, list) else [value]
    if all(isinstance(word, str) and word.isascii() and " " not in word for word in words):
        raise file.error("its one record has no prose. Move it out of the corpus, or set corpus.text_field.")


def _is_certain(file: TextFile, names: Iterable[str]) -> bool:
    """Tells whether one of these fields is the text by its name alone."""
    return not set(map(normal_name, file.options.text_field or ["text"])).isdisjoint(map(normal_name, names))


class _FieldWatch:
    """Notices a field that overtakes the chosen one beyond the sample. It measures only some of the records."""

    def __init__(self, field: str, sample: Sequence[Record]) -> None:
        lengths = _prose_lengths(sample)
        self._known_as_longer = {name for name in lengths if lengths[name] > lengths[field]} | {field}
        self._mean_in_sample = lengths[field] / len(sample)
        self._lengths: Counter[str] = Counter()
        self._chosen_length = self._records = 0

    def add(self, record: Record, text: object) -> None:
        self._records += 1
        self._chosen_length += len(text) if isinstance(text, str) else prose_length(text)
        if self._records % WATCHED_EVERY == 0:
            self._lengths.update(_prose_lengths([flattened(record)]))
            if len(self._lengths) > LONG_SAMPLE_RECORDS:  # Some objects have data for their keys, and no end of them.
                self._lengths = Counter(dict(self._lengths.most_common(SAMPLE_RECORDS)))

    def rival(self) -> str | None:
        expected = max(self._chosen_length, self._mean_in_sample * self._records)
        for name, length in self._lengths.most_common() if self._records > SAMPLE_RECORDS else ():
            if name not in self._known_as_longer and WATCHED_EVERY * length > DOMINANCE * expected:
                return name
        return None


def _prose_lengths(records: Iterable[Record]) -> Counter[str]:
    lengths: Counter[str] = Counter()
    for record in records:
        lengths.update({normal_name(name): prose_length(value) for name, value in record.items()})
    return lengths


def _value_of(record: Record, field: str) -> object:
    """Finds a field that is nested or spelt another way. Returns None if its parent is empty, and else `...`."""
    top = field.partition(".")[0]
    related = {name: value for name, value in record.items() if normal_name(name).partition(".")[0] == top}
    fields = {normal_name(name): value for name, value in (related | flattened(related)).items()}
    if field in fields:
        return fields[field]
    return None if any(field.startswith(f"{name}.") and not value for name, value in fields.items()) else ...


def _pair_fields(file: TextFile, sample: Sequence[Record]) -> tuple[str | None, str | None]:
    """Returns the fields of the query and of its passage, if the records are pairs for an embedder."""
    names = {normal_name(name) for record in sample for name in record} if file.options.finds_queries else set()
    passages = list(map(normal_name, file.options.text_field or PASSAGE_NAMES))
    query, passage = (next((name for name in usual if name in names), None) for usual in (QUERY_NAMES, passages))
    if query and passage and query != passage:
        return query, passage
    if query and not passage:
        file.guess("read as documents, since no column of passages goes with the queries; corpus.text_field names one")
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
    lengths = _prose_lengths(sample)
    if given := file.options.text_field:
        if present := [name for name in map(normal_name, given) if name in lengths]:
            return present[0]
        problem = f"there is no column or field {' or '.join(map(repr, given))}"
    else:
        # An object that is null in some records is not a field beside those that it has in the others.
        parents = {name.rpartition(".")[0] for name in lengths}
        fields = [name for name in lengths if lengths[name] or name not in parents]
        named = [name for name in fields if name in TEXT_NAMES]
        ranked = [*sorted(((lengths[name], name) for name in fields), reverse=True), (0, ""), (0, "")]
        telling = [name for _, name in ranked if name.rpartition(".")[2] in TEXT_NAMES]
        if "text" in named:
            if lengths[telling[0]] > DOMINANCE * lengths["text"]:
                file.guess(
                    f"read for its field 'text', though {telling[0]!r} has far more; corpus.text_field names one"
                )
            return "text"
        # Comments or references may well be longer than the post or the abstract that they belong to.
        is_outer_prose = any("." not in name and lengths[name] >= PROSE_CHARACTERS * len(sample) for name in fields)
        is_aside = "." in ranked[0][1] and (bool(named) or is_outer_prose)
        # A nested name such as `answers.text` tells less, so it counts only for the longest field, with no rival.
        contenders = [name for name in telling if DOMINANCE * lengths[name] > ranked[0][0]]
        if not named and not is_aside and contenders == [ranked[0][1]]:
            return ranked[0][1]
        # In a folder with one record a file, the length of a single text says nothing about its field.
        is_alone = len(sample) == 1 and file.options.among_many
        if len(named) == 1 and (is_alone or DOMINANCE * lengths[named[0]] >= ranked[0][0]):
            return named[0]
        # A field with a telling name may be empty in the first records alone.
        if ranked[0][0] > DOMINANCE * ranked[1][0] and all(lengths[name] for name in named) and not is_aside:
            return ranked[0][1]
        problem = "it is not plain which column or field holds the text"
    names = list(dict.fromkeys(name for record in sample for name in record))[:30]
    raise file.error(
        f"{problem}. It has {', '.join(map(repr, names))}. "
        "Name one with --set corpus.text_field=NAME, or for files that differ, with 'corpus.text_field=[NAME, OTHER]'."
    )
