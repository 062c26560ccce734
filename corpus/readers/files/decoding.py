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
SAMPLE_CHUNKS, SAMPLE_HIGH_BYTES = 16, 2000
"""The encoding is judged on this many chunks at most, or on fewer once they have this many bytes beyond ASCII."""
_CANDIDATES = (
    *(UTF8, "utf-8-sig", *(name + order for name in WIDE for order in ("", "-le", "-be"))),
    *(f"cp{page}" for page in (*range(1250, 1259), 866, 874, 932, 949)),
    *("iso8859-2", "iso8859-5", "iso8859-7", "koi8-r", "koi8-u"),
    *("big5hkscs", "gb18030", "euc_jis_2004", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_kr"),
)
"""With the code pages of DOS and the old Macintosh among these, Western text is misread several times as often."""
_PRIORS: dict[str | None, float] = {"cp1252": 1.4}
"""Windows-1252 is by far the most common, so it wins a close call, as between "è" and Windows-1250's "č"."""
_ESCAPE = b"\x1b"
_HIGH_BYTES = bytes(range(0x80, 0x100))
_CONTROL_BYTES = bytes([*range(0x09), *range(0x0E, 0x1B)])
_NEAR_HIGH_BYTES = re.compile(rb"[\x80-\xff]+(?:[\0-\x7f]{1,60}[\x80-\xff]+)*")
_MARK_AS_BAD = "bert-pipeline-mark"
codecs.register_error(_MARK_AS_BAD, lambda error: ("\udc80", error.end))


class Decoder:
    """Decodes one file. ASCII reads the same in every encoding, so the choice waits for the first other byte."""

    def __init__(self, named: str | None, known: str | None = None) -> None:
        """`named` is what the user has set, and `known` is what was chosen for the file that this is a piece of."""
        self._named = named and _normal_name(named)
        self.encoding = known
        self.met_bad_bytes = False

    @property
    def notice(self) -> str | None:
        """Says what the user should know about the choice, in words that follow "The file was"."""
        if self.encoding in (None, ASCII) or _without_byte_order(self.encoding) == _without_byte_order(self._named):
            return None
        if self._named:
            return f"read as {self.encoding}, which it plainly is, although corpus.encoding names {self._named}"
        return None if self.encoding in (UTF8, *WIDE) else f"read as {self.encoding}; corpus.encoding names another"

    def texts(self, chunks: Iterator[bytes]) -> Iterator[str]:
        """Yields the text of each chunk, and then what an unfinished last character leaves."""
        sample: list[bytes] = []
        for number, chunk in enumerate(() if self.encoding else chunks):
            if not chunk.isascii() or _ESCAPE in chunk or (not number and _has_controls(chunk)):
                sample = _sample(chunk, chunks)
                self.encoding = _choose(b"".join(sample), self._named)
                break
            yield chunk.decode(ASCII)
        decoder = codecs.getincrementaldecoder(self.encoding or ASCII)(_MARK_AS_BAD)
        for chunk in chain(sample, chunks):
            yield self._decode(decoder, chunk, final=False)
        yield self._decode(decoder, b"", final=True)

    def _decode(self, decoder: codecs.IncrementalDecoder, data: bytes, *, final: bool) -> str:
        if self.encoding != UTF8:
            characters, bad_bytes = _as_utf8(data)
            if characters > 10 + 10 * bad_bytes:
                raise UnreadableBytes(
                    f"it starts in {self.encoding} and goes on in UTF-8. Save all of it as UTF-8, "
                    "or skip the records that are not with --set corpus.encoding=utf-8."
                )
        state, decoder.errors = decoder.getstate(), "strict"
        try:
            return decoder.decode(data, final)
        except UnicodeError:
            self.met_bad_bytes, decoder.errors = True, _MARK_AS_BAD
            decoder.setstate(state)
            return decoder.decode(data, final)


def _sample(first: bytes, chunks: Iterator[bytes]) -> list[bytes]:
    """Reads on after bytes that are not UTF-8, since a few may be damage, and tell no code page from another."""
    sample, high_bytes = [first], _count(first, _HIGH_BYTES)
    if high_bytes < SAMPLE_HIGH_BYTES and (_as_utf8(first)[1] or _ESCAPE in first):
        for chunk in islice(chunks, SAMPLE_CHUNKS - 1):
            sample.append(chunk)
            if (high_bytes := high_bytes + _count(chunk, _HIGH_BYTES)) >= SAMPLE_HIGH_BYTES:
                break
    return sample


def _choose(sample: bytes, named: str | None) -> str:
    """The user's encoding wins, unless the file is plainly in one of Unicode's."""
    characters, bad_bytes = _as_utf8(sample)
    is_plain = not _has_controls(sample) and not _is_iso2022(sample)
    if is_plain and (characters > 3 * bad_bytes if named else characters >= bad_bytes):
        return UTF8
    found = _detect(sample)
    # A name such as `utf-16` leaves the order of the bytes open, and the name of a code page is meant for other files.
    is_wide = found and found.startswith(WIDE) and not (named and named.endswith(("-le", "-be")))
    if named and not is_wide and found not in WIDE:  # Only a byte-order mark gives one of these names.
        found = f"{named}-le" if named in WIDE else named
    if not found or _has_controls(sample[:8192].decode(found, "ignore").encode(ASCII, "replace")):
        raise UnreadableBytes(
            "this is binary data, and not text. Move it out of the corpus, "
            "or if it is text, name its encoding, as in --set corpus.encoding=utf-16-le."
        )
    return found


def _detect(sample: bytes) -> str | None:
    """Returns None for binary data. Long stretches of ASCII are cut out, since they drown the letters that tell."""
    import chardet  # It is slow to import, and most files are UTF-8.

    if _is_iso2022(sample):
        sample = sample[sample.index(_ESCAPE) :]
    elif not _has_controls(sample):
        sample = b"\n".join(sample[max(0, at.start() - 30) : at.end() + 30] for at in _NEAR_HIGH_BYTES.finditer(sample))
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_CANDIDATES, compat_names=False, no_match_encoding=None
    )
    found = max(guesses, key=lambda guess: guess["confidence"] * _PRIORS.get(guess["encoding"], 1))["encoding"]
    return found and _normal_name(found)


def _normal_name(encoding: str) -> str:
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _without_byte_order(encoding: str | None) -> str:
    return re.sub("-[lb]e$", "", encoding or "")


def _as_utf8(data: bytes) -> tuple[int, int]:
    """Counts the characters beyond ASCII that the data has if it is read as UTF-8, and the bytes that are left over."""
    text = data.decode(UTF8, "ignore")
    return len(text) - len(text.encode(ASCII, "ignore")), len(data) - len(text.encode())


def _is_iso2022(data: bytes) -> bool:
    """This family of encodings uses only the bytes of ASCII, and changes its script with an escape."""
    return _ESCAPE + b"$" in data and data.isascii()


def _has_controls(data: bytes) -> bool:
    """Tells whether the start has more control bytes than stray into text, as UTF-16 and binary data do."""
    start = data[:4096]
    return start.count(0) > max(1, len(start) / 200) or _count(start, _CONTROL_BYTES) > max(1, len(start) / 20)


def _count(data: bytes, wanted: bytes) -> int:
    return len(data) - len(data.translate(None, wanted))
