"""Turns a file's bytes into text, in one encoding. Unless the file is UTF-8, one call to chardet names that encoding.

Bytes that are no character become lone surrogates, which mark their record as bad.
"""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, islice

from corpus.readers.files.compression import UnreadableBytes

UNDECODED = re.compile("[\ud800-\udfff]")
BAD_BYTES = "it has bytes that are no characters in the file's encoding"
ASCII, UTF8 = "ascii", "utf-8"
WIDE = ("utf-16", "utf-32")
"""chardet gives these names, with no byte order, only to a file that has a byte-order mark."""
_CANDIDATES = (
    *(ASCII, UTF8, "utf-8-sig", *(name + order for name in WIDE for order in ("", "-le", "-be"))),
    *(f"cp{page}" for page in (*range(1250, 1259), 866, 874, 932, 949)),
    *("iso8859-2", "iso8859-5", "iso8859-7", "koi8-r", "koi8-u"),
    *("big5hkscs", "gb18030", "euc_jis_2004", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_kr"),
)
"""chardet chooses among these. Most DOS and Macintosh code pages are left out, since Western text is taken for them."""
_PRIORS: dict[str | None, float] = {"cp1252": 1.4}
"""Windows-1252 is by far the most common, so it wins a close call, as between "è" and Windows-1250's "č"."""
MAX_CONTROL_SHARE = 0.02
_PLAIN_ASCII = bytes([*range(0x09, 0x0E), *range(0x20, 0x7F)])
_LONG_ASCII = re.compile(rb"[\t-\r -~]{200,}")
"""chardet sees only the ends of such a run, which would drown the letters that tell."""
_CONTROLS = re.compile("[\0-\x08\x0e-\x1a]")
_MARK_AS_BAD = "bert-pipeline-mark"
codecs.register_error(_MARK_AS_BAD, lambda error: ("\udc80", error.end))


class Decoder:
    """Decodes one file. ASCII reads the same in every encoding, so the choice waits for the first other byte."""

    def __init__(self, named: str | None, known: str | None = None) -> None:
        """`named` is what the user has set, and `known` is what was chosen for the file that this is a piece of."""
        self._named = named and codecs.lookup(named).name.removesuffix("-sig")
        self.encoding = known
        self.met_bad_bytes = False

    @property
    def notice(self) -> str | None:
        """Says what the user should know about the choice, in words that follow "The file was"."""
        if not self.encoding or self.encoding.startswith((ASCII, self._named or "utf")):
            return None
        if self._named:
            return f"read as {self.encoding}, which it plainly is, although corpus.encoding names {self._named}"
        return f"read as {self.encoding}; corpus.encoding names another"

    def texts(self, chunks: Iterator[bytes]) -> Iterator[str]:
        """Yields the text of each chunk, and then what an unfinished last character leaves."""
        for chunk in () if self.encoding else chunks:
            if chunk.translate(None, _PLAIN_ASCII):
                sample = [chunk, *islice(chunks, 1)]  # The first letter may lie at the chunk's very end.
                self.encoding, chunks = _encoding_of(b"".join(sample), self._named), chain(sample, chunks)
                break
            yield chunk.decode(ASCII)
        decoder = codecs.getincrementaldecoder(self.encoding or ASCII)(_MARK_AS_BAD)
        for chunk in chain(filter(None, chunks), [b""]):
            if self.encoding != UTF8 and _utf8_surplus(chunk) > 10:
                raise UnreadableBytes(
                    f"it starts in {self.encoding} and goes on in UTF-8. Save all of it as UTF-8, "
                    "or skip the records that are not with --set corpus.encoding=utf-8."
                )
            text = decoder.decode(chunk, final=not chunk)
            self.met_bad_bytes |= "\udc80" in text
            yield text


def _encoding_of(sample: bytes, named: str | None) -> str:
    """Returns the user's encoding or else chardet's, unless the sample is mostly UTF-8 or has a byte-order mark."""
    if _utf8_surplus(sample) > 0:  # chardet would take UTF-8 with one damaged byte for a code page, and garble it all.
        return UTF8
    import chardet  # It is slow to import.

    telling = _LONG_ASCII.sub(lambda run: run[0][:40] + run[0][-40:], sample)
    guesses = chardet.detect_all(
        telling, ignore_threshold=True, include_encodings=_CANDIDATES, compat_names=False, no_match_encoding=None
    )
    found = max(guesses, key=lambda guess: guess["confidence"] * _PRIORS.get(guess["encoding"], 1))["encoding"] or UTF8
    if named in WIDE and found not in WIDE:  # With no mark, such a name leaves the order of the bytes open.
        found = f"{named}-be" if found == f"{named}-be" else f"{named}-le"
    elif named and found not in WIDE:
        found = named
    start = sample[:8192].decode(found, "replace")
    if len(_CONTROLS.findall(start)) > max(1, MAX_CONTROL_SHARE * len(start)):
        raise UnreadableBytes(
            "this is binary data, and not text. Move it out of the corpus, "
            "or if it is text, name its encoding, as in --set corpus.encoding=utf-16-le."
        )
    return UTF8 if found == ASCII else codecs.lookup(found).name.removesuffix("-sig")


def _utf8_surplus(data: bytes) -> int:
    """Counts the characters beyond ASCII that the data has as UTF-8, less the bytes that are no UTF-8."""
    text = data.decode(UTF8, "ignore")
    return len(text) - len(text.encode(ASCII, "ignore")) - (len(data) - len(text.encode()))
