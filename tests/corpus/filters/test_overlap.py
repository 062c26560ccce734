import random
import unicodedata

from corpus.filters import overlap, passage_index
from corpus.filters.normal_form import letters_of
from corpus.filters.overlap import DevTexts
from corpus.filters.passage_index import PassageIndex
from tests.support import texts


def quoting(dev, documents):
    letters = list(map(letters_of, documents))
    return DevTexts(map(letters_of, dev)).quoted_by(letters, PassageIndex(letters))


def test_overlap_is_64_letters_in_a_row_or_a_whole_shorter_sentence_wherever_it_stands():
    letters = "".join(random.Random(0).choices("abcdefgh", k=200))
    long, short, too_short = letters[:100], letters[100:140], letters[140:179]
    for shift in range(1, 20):
        quotes = [long[shift:][:64], short, long[shift:][:63], short[1:], too_short]
        assert quoting([long, short, too_short], ["x" * shift + ", ".join(quote) for quote in quotes]) == [0, 1]


def test_a_short_dev_text_counts_only_as_a_whole_document():
    assert quoting(["Great film!", "..."], ["great  film", "A great film.", "?"]) == [0]


def test_case_and_unicode_form_hide_no_quotation_in_any_script():
    dev = [f"{text} {text[::-1]}" for text in texts.SCRIPTS.values()]
    documents = [f"Quote: {unicodedata.normalize('NFD', text.upper())}" for text in dev]
    assert quoting(dev, documents) == list(range(len(dev)))


def test_it_agrees_with_a_plain_search_across_blocks_and_pieces(monkeypatch):
    for module in (overlap, passage_index):
        monkeypatch.setattr(module, "BLOCK_BYTES", 100)
    draw = random.Random(0)
    source = "".join(draw.choices("ab", k=6000))

    def spans(count, longest):
        return [source[draw.randrange(5900) :][: draw.randint(1, longest)] for _ in range(count)]

    dev, documents = spans(12, 500) + spans(40, 70), spans(1000, 120)
    runs = {text[at : at + 64] for text in dev if len(text) >= 40 for at in range(max(1, len(text) - 63))}
    expected = [row for row, text in enumerate(documents) if text in dev or any(run in text for run in runs)]
    assert 100 < len(expected) < 900
    assert quoting(dev, documents) == expected
