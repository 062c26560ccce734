import random
import unicodedata

from corpus.filters.normal_form import normal_form

CHARACTERS = "aeE \n.éÉßẞİΐΣς²ﬁ…™–ｅЖжか゛ｶﾞ가각\u0301\u0308\u0323\u00a0\u00ad\u200b\u1100\u1161\u11a8\u3099"


def test_a_text_has_one_form_whatever_its_unicode_form_and_however_much_ascii_is_around_it():
    draw, filler = random.Random(0), "x" * 500 + "."
    for _ in range(2000):
        text = "".join(draw.choices(CHARACTERS, k=draw.randint(1, 5)))
        for form in (text, unicodedata.normalize("NFD", text), unicodedata.normalize("NFKC", text)):
            assert normal_form(filler + form) == filler.encode() + normal_form(text)


def test_accents_and_punctuation_still_tell_texts_apart():
    assert normal_form("Straße  É\u00a0ﬁn.") == normal_form("STRASSE é\nfin .") == "strasseéfin.".encode()
    assert len(set(map(normal_form, ["ma", "má", "ma?"]))) == 3
