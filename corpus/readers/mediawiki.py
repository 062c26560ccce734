"""MediaWiki XML dumps: the articles, without redirects and other namespaces."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.parsers import expat

from corpus.readers.document import Document, Drops
from corpus.readers.text_file import TextFile
from corpus.readers.wikitext import WikitextCleaner

_FILE_AND_CATEGORY_NAMESPACES = ("-2", "6", "14")
_PAGE_FIELDS = {("page", "title"), ("page", "ns"), ("page", "id"), ("revision", "text")}


@dataclass
class Page:
    id: str = ""
    title: str = ""
    ns: str = "0"
    text: str = ""
    redirect: bool = False


def read(file: TextFile, drops: Drops) -> Iterator[Document]:
    parser = DumpParser(file)
    cleaner = None
    for page in parser.pages():
        cleaner = cleaner or WikitextCleaner(parser.hidden_namespaces)
        if page.redirect or page.text.lstrip()[:9].upper() == "#REDIRECT":
            drops["redirect"] += 1
        elif page.ns.strip() != "0":
            drops["not an article"] += 1
        else:
            yield Document(page.id.strip(), cleaner.clean(page.text), page.title)


class DumpParser:
    """Holds one chunk's pages at a time, whatever the size of the dump."""

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self.hidden_namespaces: list[str] = []
        self._open_elements: list[str] = [""]
        self._page = Page()
        self._finished: list[Page] = []
        self._text: list[str] = []
        self._namespace_key = ""
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.buffer_size = 1 << 18
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._text.append
        self._expat.EntityDeclHandler = self._refuse_entity

    def pages(self) -> Iterator[Page]:
        try:
            for index, chunk in enumerate(self.file.chunks()):
                self._expat.Parse(chunk if index else chunk.lstrip())
                self.file.check_record_size(sum(map(len, self._text)), self._expat.CurrentLineNumber)
                yield from self._finished
                self._finished.clear()
        except expat.ExpatError as error:
            problem = expat.ErrorString(error.code)
            raise self.file.error(f"the XML is damaged ({problem}). Download the dump again.", error.lineno) from None
        try:
            self._expat.Parse("", True)
        except expat.ExpatError:
            raise self.file.error("the dump is cut off before </mediawiki>. Download it again.") from None
        yield from self._finished

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._open_elements.append(name)
        self._text.clear()
        if name == "page":
            self._page = Page()
        elif name == "redirect":
            self._page.redirect = True
        elif name == "namespace":
            self._namespace_key = attributes.get("key", "")

    def _end(self, name: str) -> None:
        self._open_elements.pop()
        if (self._open_elements[-1], name) in _PAGE_FIELDS:
            setattr(self._page, name, "".join(self._text))
        elif name == "page":
            self._finished.append(self._page)
        elif name == "namespace" and self._namespace_key in _FILE_AND_CATEGORY_NAMESPACES:
            self.hidden_namespaces.append("".join(self._text))
        self._text.clear()

    def _refuse_entity(self, *declaration: object) -> None:
        raise self.file.error("it declares XML entities, which no real dump does. Use an unchanged dump.")
