"""Decompresses bzip2 with indexed_bzip2, which is several times as fast as the standard library.

That library is given one block at a time, in memory. If it read the stream itself, it would read far ahead in a
thread of its own, and report a failed download or a Ctrl-C as damaged data.
"""

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

READ_BYTES = 1 << 16
MAX_BLOCK_BYTES = 4 << 20
"""A block holds up to 900,000 symbols of up to 20 bits, so a longer run without a marker is no block."""

# A stream is "BZh" and a digit, its blocks, and an end padded to whole bytes. A block and an end each start at any bit,
# with a marker and a checksum.
_BLOCK, _END = 0x314159265359, 0x177245385090
_MARKER_BITS, _CHECKSUM_BITS, _HEADER_BITS = 48, 32, 32
_WHOLE_BYTES_OF_MARKERS = [
    ((marker << (8 - shift)).to_bytes(7)[1:6], marker, shift) for marker in (_BLOCK, _END) for shift in range(8)
]


class Bits(NamedTuple):
    value: int
    length: int

    @classmethod
    def of(cls, data: bytes, start: int, end: int) -> "Bits":
        value = int.from_bytes(data[start // 8 : (end + 7) // 8]) >> (-end % 8)
        return cls(value & ((1 << (end - start)) - 1), end - start)

    def field(self, start: int, length: int) -> int:
        return (self.value >> (self.length - start - length)) & ((1 << length) - 1)

    def followed_by(self, other: "Bits") -> "Bits":
        return Bits(self.value << other.length | other.value, self.length + other.length)

    def padded(self) -> bytes:
        return (self.value << (-self.length % 8)).to_bytes((self.length + 7) // 8)


def decompressed_blocks(source: BinaryIO) -> Iterator[bytes]:
    """Yields each block's data once its checksum holds. Like `bz2`, it raises EOFError or, for damage, OSError."""
    start_bits = _MARKER_BITS + _CHECKSUM_BITS
    stream_checksum = 0
    segments = _segments(source)
    for segment, is_last in segments:
        if segment.length < start_bits or (is_last and segment.field(0, _MARKER_BITS) == _BLOCK):
            raise EOFError if is_last else OSError("a block is too short")
        checksum = segment.field(_MARKER_BITS, _CHECKSUM_BITS)
        if segment.field(0, _MARKER_BITS) == _BLOCK:
            try:
                data = _decompress(segment, checksum)
            except OSError:  # About one Wikipedia in a thousand has a marker's bits inside a block, by chance.
                data = _decompress(segment.followed_by(next(segments)[0]), checksum)
            yield data
            stream_checksum = ((stream_checksum << 1 | stream_checksum >> 31) & 0xFFFFFFFF) ^ checksum
            continue
        if checksum != stream_checksum:
            raise OSError("a stream's checksum is wrong")
        stream_checksum = 0
        following = (segment.length - start_bits) // 8
        if not is_last and following != _HEADER_BITS // 8:
            raise OSError("other bytes stand between two streams")
        # Other bytes after the last stream are padding, which `bzip2` passes over too.
        if is_last and following and b"BZh".startswith(segment.value.to_bytes(following + 11)[-following:][:3]):
            raise EOFError


def _segments(source: BinaryIO) -> Iterator[tuple[Bits, bool]]:
    """Yields the bits from each marker up to the next, and whether the data ends with them."""
    data, start = b"", _HEADER_BITS
    while more := source.read(READ_BYTES):
        searched = max(0, len(data) - 6)
        data += more
        for position in sorted(_markers(data, searched)):
            if position > start:
                yield Bits.of(data, start, position), False
                start = position
        data, start = data[start // 8 :], start % 8
        if len(data) > MAX_BLOCK_BYTES:
            raise OSError("a block has no end")
    yield Bits.of(data, start, 8 * len(data)), True


def _markers(data: bytes, first_byte: int) -> Iterator[int]:
    for whole_bytes, marker, shift in _WHOLE_BYTES_OF_MARKERS:
        found = first_byte
        while (found := data.find(whole_bytes, found + 1)) >= 0:
            position = 8 * (found - 1) + shift
            end = position + _MARKER_BITS
            if end <= 8 * len(data) and Bits.of(data, position, end).value == marker:
                yield position


def _decompress(block: Bits, checksum: int) -> bytes:
    """Makes the block a stream of its own, whose checksum is then the block's."""
    import indexed_bzip2

    end = Bits(_END << _CHECKSUM_BITS | checksum, _MARKER_BITS + _CHECKSUM_BITS)
    try:
        with indexed_bzip2.open(io.BytesIO(b"BZh9" + block.followed_by(end).padded())) as stream:
            return b"".join(iter(lambda: stream.read(1 << 18), b""))
    except (RuntimeError, ValueError, IndexError):  # These are what C++'s exceptions become.
        raise OSError("a block cannot be decoded") from None
