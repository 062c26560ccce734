"""Feeds random and pathological input to the cleaner and the dump reader. FUZZ_SCALE=100 makes it a long run."""

import bz2
import io
import os
import random
import re
import time
from contextlib import suppress
from xml.sax.saxutils import escape

import pytest

from bert_core.errors import UserError
from corpus.filters.drops import Drops
from corpus.readers import read_documents
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from corpus.wikitext.cleaner import WikitextCleaner
from corpus.wikitext.wikis import TABLES

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
MARKUP = [
    *re.findall("[^~]+", "{{~}}~[[~]]~|~{|~|}~\n~\n\n~=~==~'''~''~(~)~,~. ~:~*~[https://a.b ~[~]~{~}~-{~}-~ words "),
    *re.findall("[^~]+", "<ref>~</ref>~<ref name=a/>~<!--~-->~<math>~</math>~<br>~<nowiki>~<sup>~</sup>~File:~&"),
    *re.findall("[^~]+", "&amp;~&#1;~&nbsp;~{{circa~{{unknown}}~5~13~0~²~km~to~e6m3~1=~e=~u=~text=~self=~{0}~A~語。"),
    *(f"{{{{{name}|" for name in ("convert", "val", "as of", "frac", "coord", "lang", "nihongo", "e", "birth date")),
    *(f"{{{{{name}|" for name in ("chem", "zh", "harvtxt", "ill")),
    *re.findall("[^~]+", "H|~zh-cn:~;~=>~__~__TOC__~#~!~\n:~\n|~\n=~ ~.~<~>~<b~<poem>~a.png~fr:~（~）~「~」~\t~\xa0"),
    *("{{formatnum:", "{{uc:", "{{reflist}}", "<references/>", "== Notes ==", "\n{|", "\n|}"),
]
ARGUMENTS = [
    *re.findall("[^~]+", "5~13~²~-1~1/2~km~to~N~de~ ~{{x}}~[[a|b]]~{0}~1=a~2=~e=3~e=~u=m2~text=~lc=y~disp=unit~self="),
    *re.findall("[^~]+", "Nome=A~Sesso=F~Sesso=M~Attività=a~Attività2=~Nazionalità=b~FineIncipit=,~AnnoMorte=1"),
    "",
]
XML = [
    *re.findall(b"[^~]+", b"<page>~</page>~<text>~</text>~<revision>~<ns>~<redirect/>~</mediawiki>~<![CDATA[~]]>~<!--"),
    *re.findall(b"[^~]+", b'&#0;~&#xD800;~&a;~\xff~\xe8~\0~\r~<?a ~<!DOCTYPE a [~"~<dbname>~ xml:lang="\xc3\xa9-"'),
]


def fuzzed(draw):
    return "".join(draw.choices(MARKUP, k=draw.randint(1, 40)))


def assert_is_prose(text, source):
    assert not re.search(r"[\x00-\x09]|\{\{|\}\}|\[\[|\]\]|\( *\)|  |^\s|\s$|\n\n", text), source


def test_no_mix_of_markup_leaves_a_mark_or_an_empty_bracket():
    cleaners = [WikitextCleaner(Drops(), language) for language in ("en", "ja", "vi", "xx")]
    for seed in range(6000 * SCALE):
        wikitext = fuzzed(random.Random(seed))
        text = cleaners[seed % 4].clean(wikitext)
        if not re.search(r"\{(\(\)|&#1;)\{", wikitext):  # These two braces are text, and meet once it is tidied.
            assert_is_prose(text, wikitext)


@pytest.mark.parametrize("wiki", TABLES)
def test_every_known_template_takes_any_arguments(wiki):
    cleaner, draw = WikitextCleaner(Drops(), wiki=wiki), random.Random(0)
    for name in [*TABLES[wiki]] * 8 * SCALE:
        wikitext = "It is {{" + "|".join([name, *draw.choices(ARGUMENTS, k=draw.randint(0, 8))]) + "}} here."
        assert_is_prose(cleaner.clean(wikitext), wikitext)


def damaged(data, draw):
    for _ in range(draw.randint(0, 3)):
        start = draw.randrange(len(data) + 1)
        inserted = draw.choice([b"", draw.choice(XML), draw.randbytes(2)])
        data = data[:start] + inserted + data[start + draw.choice([0, 0, 1, 20, len(data)]) :]
    return data


def test_a_damaged_dump_gives_text_or_a_message():
    read = 0
    for seed in range(500 * SCALE):
        draw = random.Random(seed)
        pages = "".join(
            f"<page><title>A</title><ns>0</ns><id>1</id><revision><text>{escape(fuzzed(draw))}</text></revision></page>"
            for _ in range(3)
        )
        data = b'<mediawiki xml:lang="en">' + damaged(f"{pages}</mediawiki>".encode(), draw)
        if seed % 3 == 0:
            data = damaged(bz2.compress(data[:200]) + bz2.compress(data[200:]), draw)
        with suppress(UserError):
            for document in read_documents(TextFile(io.BytesIO(data), "a", ReadOptions(keep_truncated=seed % 2))):
                read += bool(document.text.encode())
    assert read > 50


def assert_takes_linear_time(start, unit, end):
    """A pass that is quadratic needs minutes for these, and a linear one a fraction of a second."""
    started = time.process_time()
    WikitextCleaner(Drops()).clean(start + unit * 60_000 + end)
    assert time.process_time() - started < 5, (start, unit, end)


@pytest.mark.parametrize(
    "unit", [*MARKUP, "({{a}} ", "[[a|", "{{nowrap|a", "<a ", "<a b=", " ,", "__A", "\n:''", "a.{{b}}", "-{{a}}", "= "]
)
def test_pathological_markup_takes_linear_time(unit):
    assert_takes_linear_time("Text {{a}} ", unit, " end.")


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [
        ("-{", "zh;", "}-"),
        ("-{zh:", "; ", "a}-"),
        ("{{convert|", "1|m|", "}}"),
        ("\n=", "= ", "a"),
        ("[[a:", ".png ", "b]]"),
    ],
)
def test_a_long_run_inside_markup_takes_linear_time(start, unit, end):
    assert_takes_linear_time(start, unit, end)
