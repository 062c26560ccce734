import codecs
import io
import random
import subprocess
import sys
import zlib

import pytest

from bert_core.errors import UserError
from corpus.filters.drops import BAD_RECORD, Drops
from corpus.readers import read_documents
from corpus.readers.files import compression, pieces
from corpus.readers.files.text_file import WHOLE, TextFile
from corpus.readers.options import ReadOptions

FRENCH = "Le marché a ouvert près de la rivière."
POLISH = "Dziś nad rzeką otwarto nowy targ. Ludzie przyszli kupić świeży chleb i masło."
RUSSIAN = "Сегодня у реки открылся рынок. Люди пришли купить хлеб."
JAPANESE = "今日は川の近くで市場が開かれました。多くの人がパンを買いに来ました。"
CHINESE = "今天天气很好，河边的市场开门了。很多人来买新鲜的面包。"
ENGLISH = "The market opened near the river, and people came to buy bread."
LEGACY = [
    (FRENCH, "cp1252"),
    ("He said “no” – and it’s £5.", "cp1252"),
    (POLISH, "cp1250"),
    (POLISH, "iso8859-2"),
    *((RUSSIAN, encoding) for encoding in ("cp1251", "koi8-r", "cp866")),
    ("Σήμερα άνοιξε η αγορά δίπλα στο ποτάμι.", "cp1253"),
    ("Bugün ırmağın yanında yeni bir çarşı açıldı.", "cp1254"),
    *((JAPANESE, encoding) for encoding in ("cp932", "euc_jp", "iso2022_jp")),
    (CHINESE, "gb18030"),
    ("오늘 강가에 시장이 열렸습니다. 많은 사람들이 빵을 사러 왔습니다.", "cp949"),
]


def read(data, drops=None, piece=WHOLE, name="file", **options):
    file = TextFile(io.BytesIO(data), name, ReadOptions(text_documents="lines", **options), drops, piece)
    return [document.text for document in read_documents(file)]


def saved(lines, encoding):
    return "".join(f"{line}\n" for line in lines).encode(encoding)


@pytest.mark.parametrize(("text", "encoding"), LEGACY, ids=[encoding for _, encoding in LEGACY])
@pytest.mark.parametrize(("english", "own"), [(0, 1), (0, 9000), (9000, 3)], ids=["short", "long", "late and rare"])
def test_an_old_encoding_is_read_rightly_with_no_setting_and_is_named(text, encoding, english, own):
    lines = [ENGLISH] * english + [text] * own + [ENGLISH] * english
    drops = Drops()
    assert read(saved(lines, encoding), drops) == lines
    (warning,) = drops.warnings()
    assert text.encode(encoding).decode(warning.removeprefix("file was read as ").partition(";")[0]) == text


def test_each_file_of_a_folder_has_its_own_encoding_and_notice():
    drops = Drops()
    for name, text, encoding in [("a", FRENCH, "cp1252"), ("b", POLISH, "cp1250"), ("c", RUSSIAN, "utf-8")]:
        assert read(text.encode(encoding), drops, name=name) == [text]
    assert [each.partition(";")[0] for each in drops.warnings()] == ["a was read as cp1252", "b was read as cp1250"]


def test_valid_utf8_is_never_misread():
    draw = random.Random(0)
    for _ in range(2000):
        letters = [chr(draw.randrange(0xA1, draw.choice([0x100, 0x500, 0x2000]))) for _ in range(draw.randint(1, 6))]
        text = f"a{draw.choice(['', ' b ', '+AGE-', chr(27) + '[0m']).join(letters)}z"
        assert (read(text.encode(), drops := Drops()), drops.warnings()) == ([text], [])


def test_utf8_is_read_without_importing_the_detector():
    program = (
        "import io, sys; from corpus.readers.files.text_file import TextFile;"
        "assert TextFile(io.BytesIO('é'.encode()), '').head == 'é'; sys.exit('chardet' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("english", [0, 6000], ids=["nearby", "a chunk before the first good letter"])
def test_a_damaged_byte_in_utf8_costs_one_record(english):
    lines = [ENGLISH] * english + [FRENCH] * 200
    assert read(b"Caf\xe9\n" + saved(lines, "utf-8"), drops := Drops()) == lines
    assert (drops.counts, drops.guesses) == ({BAD_RECORD: 1}, {})


def test_a_file_that_goes_on_in_utf8_is_refused_and_the_advice_helps():
    data = saved([RUSSIAN] * 100, "cp1251") + saved([ENGLISH] * 12_000 + [RUSSIAN] * 9000, "utf-8")
    with pytest.raises(UserError, match=r"starts in cp1251 and goes on in UTF-8.*corpus\.encoding=utf-8"):
        read(data)
    assert read(data, encoding="utf-8") == [ENGLISH] * 12_000 + [RUSSIAN] * 9000


@pytest.mark.parametrize("text", [CHINESE, "河水", RUSSIAN, "ตลาด", ENGLISH])
@pytest.mark.parametrize(
    ("encoding", "named"),
    [
        *((name, name) for name in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
        ("utf-16-le", "UTF-16"),
        ("utf-32-le", "utf32"),
    ],
)
def test_the_setting_wins_where_there_is_no_byte_order_mark(text, encoding, named):
    assert (read(saved([text], encoding), drops := Drops(), encoding=named), drops.warnings()) == ([text], [])


def test_the_setting_wins_over_the_detector():
    assert read(FRENCH.encode("mac-roman"), encoding="mac-roman") == [FRENCH]
    assert read(FRENCH.encode("cp1252"), encoding="cp1251") == [FRENCH.encode("cp1252").decode("cp1251")]
    assert read(saved([ENGLISH], "cp500"), encoding="cp500") == [ENGLISH]


@pytest.mark.parametrize("named", ["cp1251", "utf-32-be"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_setting_does_not_garble_a_file_that_is_plainly_unicode(encoding, named):
    assert read(RUSSIAN.encode(encoding), drops := Drops(), encoding=named) == [RUSSIAN]
    assert f"although corpus.encoding names {named}" in drops.warnings()[0]
    assert read(ENGLISH.encode(), encoding=named) == [ENGLISH]


@pytest.mark.parametrize("named", [None, "cp1251", "utf-8"])
def test_binary_data_is_never_prose(named):
    draw = random.Random(0)
    framed = b"".join(len(ENGLISH).to_bytes(8, "little") + ENGLISH.encode() for _ in range(50))
    for data in [framed, bytes(999), bytes(range(1, 9)) * 99, *(draw.randbytes(3000) for _ in range(50))]:
        for variant in (data, zlib.compress(data + draw.randbytes(3000))):
            with pytest.raises(UserError, match="binary"):
                read(variant, encoding=named)


@pytest.mark.parametrize("encoding", ["utf-8", "cp932", "iso2022_jp", "utf-16"])
def test_a_letter_may_lie_across_chunks(monkeypatch, encoding):
    lines = [ENGLISH, ENGLISH, *[JAPANESE] * 9]
    for size in range(100, 140):
        monkeypatch.setattr(compression, "CHUNK_BYTES", size)
        assert read(saved(lines, encoding)) == lines


@pytest.mark.parametrize(("encoding", "is_cut"), [("cp1250", True), ("utf-8", True), ("utf-16", False)])
def test_all_pieces_of_a_file_have_its_encoding_even_those_that_alone_would_not_tell(monkeypatch, encoding, is_cut):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 100_000)
    lines = [ENGLISH] * 6000 + [POLISH] * 50 + [ENGLISH] * 3000 + ["Ł5"]
    data = saved(lines, encoding)
    found = pieces.pieces_of(io.BytesIO(data), "file", ReadOptions())
    assert (len(found) > 1) == is_cut
    assert [text for piece in found for text in read(data, piece=piece)] == lines


def test_a_marked_file_is_not_cut_in_the_wrong_encoding(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1000)
    data = codecs.BOM_UTF8 + saved([RUSSIAN] * 100, "utf-8")
    found = pieces.pieces_of(io.BytesIO(data), "file", ReadOptions(encoding="cp1251"))
    assert [text for piece in found for text in read(data, piece=piece, encoding="cp1251")] == [RUSSIAN] * 100
