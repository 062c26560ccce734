"""Reads the articles of a MediaWiki XML dump, leaving out redirects and other namespaces."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from xml.parsers import expat

from corpus.readers.document import Document
from corpus.readers.files.decoding import UNDECODED
from corpus.readers.files.text_file import TextFile
from corpus.readers.unescape import unescape

MAX_DEPTH = 50
_FILE_OR_CATEGORY_NAME = re.compile(r'<namespace key="(?:6|14)"[^<>]*>([^<>]+)<')
_LANGUAGE = re.compile(r"""\sxml:lang=["']([\w-]++)""")
_DATABASE = re.compile(r"<dbname>\s*+([^<\s]++)")
_PAGE_FIELDS = {("page", "title"), ("page", "ns"), ("page", "id"), ("revision", "text"), ("revision", "model")}


@dataclass
class Page:
    line: int = 0
    id: str = ""
    title: str = ""
    ns: str = "0"
    model: str = "wikitext"
    text: str = ""
    redirect: bool = False


def read(file: TextFile) -> Iterator[Document]:
    from corpus.wikitext.cleaner import WikitextCleaner  # Its many patterns are slow to compile.

    language, wiki = _LANGUAGE.search(file.head), _DATABASE.search(file.head)
    hidden_namespaces = map(unescape, _FILE_OR_CATEGORY_NAME.findall(file.head))
    cleaner = WikitextCleaner(
        file.drops, language[1] if language else "en", hidden_namespaces, wiki[1] if wiki else None
    )
    for page in DumpParser(file).pages():
        if page.redirect or page.text.lstrip()[:9].upper() == "#REDIRECT":
            file.drops.add("documents: redirect", page.title)
        elif page.ns.strip() != "0" or page.model.strip() != "wikitext":
            file.drops.add("documents: not an article", page.title)
        else:
            yield Document(cleaner.clean(page.text), page.line, page.id.strip(), page.title)


class DumpParser:
    """Streams a dump's pages, holding only those of one chunk at a time."""

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self._open_elements: list[str] = [""]
        self._page = Page()
        self._finished: list[Page] = []
        self._text: list[str] = []
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.buffer_size = 1 << 18
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._text.append
        self._expat.EntityDeclHandler = self._refuse_entity

    def pages(self) -> Iterator[Page]:
        piece = self.file.piece
        # A piece from the middle of a dump is a run of pages with no element around them.
        opening, closing = ["<mediawiki>"] if piece.start else [], ["</mediawiki>"] if piece.end else []
        chunks = chain(opening, self.file.chunks(), closing)
        unparsed = 0
        try:
            for index, chunk in enumerate(chunks):
                position = self._expat.CurrentByteIndex
                bad = UNDECODED.search(chunk) if self.file.met_bad_bytes else None
                sound = chunk[: bad.start()] if bad else chunk
                self._expat.Parse(sound if index else sound.lstrip())
                # A dump that is cut inside a letter ends on up to three such bytes.
                if bad and (len(chunk) - len(sound) > 3 or any(chunks)):
                    line = self._expat.CurrentLineNumber
                    raise self.file.error("the XML has bytes that are no characters. Fetch the dump again.", line)
                unparsed = unparsed + len(chunk) if position == self._expat.CurrentByteIndex else 0
                self.file.check_record_size(unparsed + sum(map(len, self._text)), self._page.line)
                yield from self._finished
                self._finished.clear()
        except expat.ExpatError as error:
            problem = expat.ErrorString(error.code)
            raise self.file.error(f"the XML is damaged ({problem}). Fetch the dump again.", error.lineno) from None
        try:
            self._expat.Parse("", True)
        except expat.ExpatError:
            self.file.cut_off("the dump is cut off before </mediawiki>")
        yield from self._finished

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._open_elements.append(name)
        self._text.clear()
        if name == "page":
            self._page = Page(self._expat.CurrentLineNumber)
        elif name == "redirect":
            self._page.redirect = True
        elif len(self._open_elements) > MAX_DEPTH:
            raise self.file.error(f"elements are nested over {MAX_DEPTH} deep.", self._expat.CurrentLineNumber)

    def _end(self, name: str) -> None:
        self._open_elements.pop()
        if (self._open_elements[-1], name) in _PAGE_FIELDS:
            setattr(self._page, name, "".join(self._text))
        elif name == "page":
            self._finished.append(self._page)
        self._text.clear()

    def _refuse_entity(self, *declaration: object) -> None:
        raise self.file.error("it declares XML entities, which no real dump does. Use an unchanged dump.")
