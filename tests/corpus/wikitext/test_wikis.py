"""Checks through the dump reader that a template means what it means on the dump's own wiki."""

import io
from xml.sax.saxutils import escape

import pytest

from corpus.filters.drops import Drops
from corpus.readers import read_documents
from corpus.readers.files.text_file import TextFile


def read(wikitext, language, database=None):
    site = f"<siteinfo><dbname>{database}</dbname></siteinfo>" if database else ""
    page = f"<page><title>A</title><ns>0</ns><id>1</id><revision><text>{escape(wikitext)}</text></revision></page>"
    dump, drops = f'<mediawiki xml:lang="{language}">{site}{page}</mediawiki>', Drops()
    texts = [document.text for document in read_documents(TextFile(io.BytesIO(dump.encode()), "a.xml", drops=drops))]
    return "".join(texts), drops.counts


@pytest.mark.parametrize(
    ("language", "database", "template", "shown"),
    [
        ("it", None, "M|3|c|m", "3 cm"),
        ("it", "itwiki", "M|50||Hz", "50 Hz"),
        ("it", "itwiki", "M|2|e=6|ul=km2", "2×10⁶ km²"),
        ("en", "enwiktionary", "m|la|aqua", "aqua"),
        ("en", "simplewiki", "convert|5|to|8|km", "5 to 8 km"),
        ("vi", "viwiki", "convert|5|to|8|km", "5 đến 8 km"),
        ("vi", "viwiki", "as of|2011|lc=y", "tính đến năm 2011"),
        ("vi", "viwiki", "as of|2011|May|03|since=y", "Kể từ ngày 3 tháng 5 năm 2011"),
        ("ja", "jawiki", "convert|5|km", "5 km"),
        ("fr", "frwiki", "s|XX", "XXe siècle"),
        ("de", "dewiki", "Höhe|115|DE-NHN", "115 m"),
        ("fi", "fiwiki", "formatnum:1200", "1200"),
        ("en", "handbook", "UC: abc", "ABC"),
    ],
)
def test_a_template_is_rendered_as_its_wiki_defines_it(language, database, template, shown):
    assert read(f"A {{{{{template}}}}} b.", language, database) == (f"A {shown} b.", {})


@pytest.mark.parametrize(
    ("language", "database", "template"),
    [
        ("en", "enwiki", "M|3|c|m"),
        ("en", "enwiki", "Höhe|115"),
        ("fi", None, "as of|2011"),
        ("fi", "fiwiki", "r|a"),
        ("it", "itwiktionary", "M|3|c|m"),
        ("en", "handbook", "note|the valve"),
        ("ja", "jawiki", "convert|5|acre"),
        ("ja", "jawiki", "birth date|1912|6|23"),
    ],
)
def test_another_wikis_meaning_is_never_used(language, database, template):
    found = read(f"It stays. It has {{{{{template}}}}} in it.", language, database)
    assert found == ("It stays.", {"sentences: markup that cannot be rendered": 1})


@pytest.mark.parametrize(
    ("fields", "opening"),
    [
        ("Sesso=F|LuogoNascita=Parma|AnnoNascita=1901|Attività=pittrice", "(Parma, 1901) è una pittrice belga."),
        ("Sesso=F|Attività=attrice|PostNazionalità=, nota a [[Roma]]", "è un'attrice belga, nota a Roma."),
        (
            "Sesso=M|GiornoMeseNascita=2 maggio|AnnoNascita=1901|AnnoMorte=1980|Attività=scultore|Attività2=poeta",
            "(2 maggio 1901 – 1980) è stato uno scultore e poeta belga.",
        ),
        ("FineIncipit=fu re per un giorno", "fu re per un giorno."),
    ],
)
def test_an_italian_biography_gets_its_opening_sentence(fields, opening):
    wikitext = "{{Bio\n|Nome = Lia\n|Cognome = Esempio\n|Nazionalità = belga\n|" + fields + "\n}}\n\nÈ nota."
    assert read(wikitext, "it") == (f"Lia Esempio {opening}\nÈ nota.", {})


def test_an_opening_sentence_that_cannot_be_written_is_counted():
    found = read("{{Bio\n|Nome = Lia\n|Pseudonimo = Lì\n|FineIncipit = canta\n}}\n\nÈ nota.", "it")
    assert found == ("È nota.", {"passages: markup that cannot be rendered": 1})
