import random
import re
import time

import pytest

from corpus.filters.drops import Drops
from corpus.wikitext.cleaner import WikitextCleaner

MARKUP = [
    *re.findall("[^~]+", "{{~}}~[[~]]~|~{|~|}~\n~\n\n~=~==~'''~''~(~)~,~. ~:~*~[https://a.b ~[~]~{~}~-{~}-~ words "),
    *re.findall("[^~]+", "<ref>~</ref>~<ref name=a/>~<!--~-->~<math>~</math>~<br>~<nowiki>~<sup>~</sup>~File:~&"),
    *re.findall("[^~]+", "&amp;~&#1;~&nbsp;~{{circa~{{unknown}}~5~13~0~²~km~to~e6m3~1=~e=~u=~text=~self=~{0}~A~語。"),
    *(f"{{{{{name}|" for name in ("convert", "val", "as of", "frac", "coord", "lang", "nihongo", "e", "birth date")),
    *(f"{{{{{name}|" for name in ("chem", "zh", "harvtxt", "ill")),
]


def clean(wikitext, language="en"):
    return WikitextCleaner(Drops(), language).clean(wikitext)


@pytest.mark.parametrize(
    ("wikitext", "prose"),
    [
        ("{{Infobox|a={{b|c}}\n|d=e}}\nA [[big cat|lion]] and [[tiger]]s.", "A lion and tigers."),
        ('One.<ref name="a">{{cite|x}}</ref> Two.<ref name=a/><!-- {{ --> Three.', "One. Two. Three."),
        ("Before.\n{| class=x\n| cell\n{|\n| inner\n|}\nstray\n|}\nAfter.", "Before.\nAfter."),
        ("== Heading ==\n* item\nText [https://example.org with a link].", "Text with a link."),
        ("[[File:a.png|thumb|A [[b|c]] in [[d]]]]Text. [[Category:E]] [[fr:Texte]]", "Text."),
        ("Text.\n== References ==\nA book.\n=== Old ===\nAnother.\n== Next ==\nMore.", "Text.\nMore."),
        ("Teksti.\n== Lähteet ==\nKirja.\n<references/>", "Teksti."),
        (
            ":''For the fruit, see [[Orange]].''\nText.\n:An indented line is prose too.\n:x = 1",
            "Text.\nAn indented line is prose too.",
        ),
        ("It has 10<sup>3</sup> cells,<br>as <nowiki>''a''</nowiki> &amp; b.", "It has 10³ cells, as ''a'' & b."),
        (
            "It has 1{{frac|1|4}} days, 10<sup>1.5</sup>, 10<sup>&minus;3</sup>, the 2<sup>nd</sup>.",
            "It has 1 1/4 days, 10^1.5, 10⁻³, the 2nd.",
        ),
        ("One. This gives\n:<math>\\pi</math>\nwhich is false. Two. They are:\n* a\n* b\nThree.", "One.\nTwo.\nThree."),
        ("One. Founded by {{x\n|a=b}} in 1900. As {{harvnb|A|1}} says. See [http://a.b] too. Two.", "One.\nTwo."),
        ("ที่นี่คือบ้าน\n* a", "ที่นี่คือบ้าน"),
        ("See [[:en:Foo]] on {{convert|1|acre}}.", "See Foo on 1 acre."),
        ("He left,{{citation needed|date=May}} twice.{{some note}}", "He left, twice."),
        ("Paris (<ref>a</ref>; ) is big, <!-- old -->, and (; far) away.", "Paris is big, and (far) away."),
    ],
)
def test_wikitext_becomes_prose(wikitext, prose):
    assert clean(wikitext) == prose


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        ("convert|5|km|mi|abbr=on", "5 km"),
        ("Convert | 5 | to | 8 | km2", "5 to 8 km²"),
        ("convert|5|ft|6|in|m", "5 ft 6 in"),
        ("cvt|-40|C|F|0", "-40 °C"),
        ("convert|1.5|e6acre|km2", "1.5 million acres"),
        ("convert|{{formatnum:1,200}}|sqmi", "1,200 sq mi"),
        ("val|6.02|e=23|u=mol", "6.02×10²³ mol"),
        ("frac|3|4", "3/4"),
        ("birth date|1912|6|23|df=y", "23 June 1912"),
        ("as of|2010|lc=y", "as of 2010"),
        ("circa|1500", "c. 1500"),
        ("lang|fr|la [[Mer|mer]]", "la mer"),
        ("lang-de|das Meer", "das Meer"),
        ("nihongo|Tokyo|東京|Tōkyō", "Tokyo (東京, Tōkyō)"),
        ("nowrap|1=a = b", "a = b"),
        ("coord|51|30|N|0|7|W", "51°30′N 0°7′W"),
    ],
)
def test_common_templates_show_their_text(template, shown):
    assert clean(f"It is {{{{{template}}}}} here.") == f"It is {shown} here."


def test_what_cannot_be_rendered_takes_its_bracket_or_its_sentence_with_it_and_is_counted():
    drops = Drops()
    text = (
        "Ulm ({{pronounced|x}}) is a city. It has {{population|ulm}} people. Take <math>\\frac a b</math>. It is old."
    )
    assert WikitextCleaner(drops).clean(text) == "Ulm is a city. It is old."
    assert drops.counts == {
        f"{unit}: markup that cannot be rendered": n for unit, n in [("brackets", 1), ("sentences", 2)]
    }
    assert drops.examples["sentences: markup that cannot be rendered"][0] == "It has {{…}} people."
    assert clean("町です。人口は{{人口|x}}人です。1990年にできた。", "ja") == "町です。1990年にできた。"


def fuzzed(seed):
    draw = random.Random(seed)
    return "".join(draw.choices(MARKUP, k=draw.randint(1, 40)))


def test_no_mix_of_markup_leaves_a_mark_or_an_empty_bracket():
    for seed in range(5000):
        assert not re.search(r"[\x01\x02]|\{\{|\}\}|\[\[|\]\]|\( *\)|  ", clean(fuzzed(seed))), fuzzed(seed)


@pytest.mark.parametrize(
    "unit", [*MARKUP, "({{a}} ", "[[a|", "{{nowrap|a", "<a ", "<a b=", " ,", "__A", "\n:''", "a.{{b}}"]
)
def test_pathological_markup_takes_linear_time(unit):
    """A pass that is quadratic needs minutes for these, and a linear one a fraction of a second."""
    started = time.process_time()
    clean("Text {{a}} " + unit * 60_000 + " end.")
    assert time.process_time() - started < 5
