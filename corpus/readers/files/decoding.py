"""Decodes a stream of bytes. Bytes that are no character become lone surrogates, which mark their record as bad.

Only Unicode and Windows-1252 are recognised, and any other encoding must be named. A statistical detector such as
charset-normalizer often takes Windows-1252 for a neighbouring code page, which changes its accented letters.
"""

import codecs
import re

from corpus.readers.files.compression import UnreadableBytes

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
UNDECODED = re.compile("[\ud800-\udfff]")
BAD_BYTES = "it has bytes that are no characters in the file's encoding"
_MARK_AS_BAD = "bert-pipeline-mark"
codecs.register_error(_MARK_AS_BAD, lambda error: ("\udc80", error.end))


def wide_encoding(start: bytes) -> str | None:
    """Recognises UTF-16 or UTF-32, by a byte-order mark or by zero bytes at every other place."""
    if marked := next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None):
        return marked
    sample = start[:4096]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > max(1, len(sample) / 20) and min(even, odd) <= max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    if even + odd > max(2, len(sample) / 200):
        raise UnreadableBytes(
            "this is binary data or an archive, and not text. Unpack it, or move it out of the corpus.",
        )
    return None


class Decoder:
    """Decodes chunks in the given encoding, or else as UTF-8 for as long as valid bytes outweigh invalid ones."""

    def __init__(self, encoding: str | None) -> None:
        self._fixed = codecs.getincrementaldecoder(encoding)(_MARK_AS_BAD) if encoding else None
        self._pending = b""
        self._evidence_of_utf8 = 0
        self.guessed_windows_1252 = False
        self.met_bad_bytes = False

    def decode(self, data: bytes, *, final: bool) -> str:
        if self._fixed:
            try:
                text = self._fixed.decode(data, final)
            except UnicodeError as error:
                raise UnreadableBytes(f"this is not in the encoding that corpus.encoding names ({error}).") from None
        else:
            data = self._pending + data
            try:
                text, used = codecs.utf_8_decode(data, "strict", final)
                self._evidence_of_utf8 += used - len(text)
                self._pending = data[used:]
                return text
            except UnicodeDecodeError:
                text = self._decode_doubtful(data, final)
        self.met_bad_bytes |= bool(UNDECODED.search(text))
        return text

    def _decode_doubtful(self, data: bytes, final: bool) -> str:
        text, used = codecs.utf_8_decode(data, "surrogateescape", final)
        self._evidence_of_utf8 += used - len(text) - len(UNDECODED.findall(text))
        self._pending = data[used:] if self._evidence_of_utf8 >= 0 else b""
        if self._evidence_of_utf8 >= 0:
            return text
        # In Western text accented letters stand alone. Long runs of high bytes are another script.
        runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", data)]
        in_long_runs = sum(length for length in runs if length > 3)
        if in_long_runs > max(4, sum(runs) / 4) or sum(runs) > max(6, len(data) / 3):
            raise UnreadableBytes(
                "this is neither UTF-8 nor Windows-1252. Save it as UTF-8, or name its encoding, "
                "as in --set corpus.encoding=cp1251."
            )
        self.guessed_windows_1252 = True
        return data.decode("cp1252", _MARK_AS_BAD)
