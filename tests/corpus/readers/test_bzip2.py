import bz2
import io
import random

import pytest

from corpus.readers.files import bzip2
from corpus.readers.files.compression import UnreadableBytes, decompressed


def words(seed, size):
    return bytes(random.Random(seed).choices(b"abcdefg \n", k=size))


def read(data):
    """Returns what the data decompresses to, and the kind of error that followed it, if any."""
    chunks = []
    try:
        chunks.extend(decompressed(io.BytesIO(data)))
    except (EOFError, UnreadableBytes) as error:
        return b"".join(chunks), type(error)
    return b"".join(chunks), None


TEXTS = [words(1, 300), b"", words(2, 200)]
STREAMS = [bz2.compress(text) for text in TEXTS]


@pytest.mark.parametrize("read_bytes", [11, 1 << 16])
def test_blocks_and_streams_are_found_at_any_bit_and_across_reads(monkeypatch, read_bytes):
    monkeypatch.setattr(bzip2, "READ_BYTES", read_bytes)
    texts = [words(0, 950_000), b"", *(words(size, size) for size in range(60))]
    assert read(b"".join(bz2.compress(text, 1) for text in texts)) == (b"".join(texts), None)


@pytest.mark.parametrize("padding", [b"\n", bytes(512)])
def test_padding_after_the_last_stream_is_passed_over(padding):
    assert read(STREAMS[0] + padding) == (TEXTS[0], None)


def test_a_cut_at_any_byte_is_reported_after_the_streams_that_are_whole():
    data, first = b"".join(STREAMS), len(STREAMS[0])
    for size in set(range(10, len(data))) - {first, first + len(STREAMS[1])}:
        text, error = read(data[:size])
        assert error is EOFError, size
        assert text in ([TEXTS[0], b"".join(TEXTS)] if size > first else [b"", TEXTS[0]]), size


def test_no_flipped_bit_changes_or_loses_text_silently():
    data = b"".join(STREAMS)
    for position in range(80, 8 * len(data), 3):
        text, error = read((int.from_bytes(data) ^ (1 << (8 * len(data) - 1 - position))).to_bytes(len(data)))
        assert b"".join(TEXTS).startswith(text), position
        assert error or text == b"".join(TEXTS), position


def test_a_block_that_holds_a_marker_by_chance_is_read():
    """A block lists the byte values that it uses as a map of bits, so the choice of values can spell the marker."""
    rows = [0x3141, 0x5926, 0x5359]
    text = bytes(
        16 * row + column for row, bits in enumerate(rows) for column in range(16) if bits >> (15 - column) & 1
    )
    data = bz2.compress(text)
    assert f"{int.from_bytes(data):b}".count(f"{0x314159265359:048b}") == 2
    assert read(data) == (text, None)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(5, "Input/output error")])
def test_a_fault_of_the_stream_is_not_taken_for_damage(fault):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise fault
            return super().read(size)

    with pytest.raises(type(fault)):
        list(decompressed(Failing(bz2.compress(words(0, 400_000), 1))))
