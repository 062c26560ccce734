import pytest

from corpus.filters.drops import Drops
from corpus.wikitext.blocks import LISTS_AND_TABLES, REFERENCES, UNCLOSED_TABLE
from corpus.wikitext.cleaner import WikitextCleaner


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


@pytest.mark.parametrize(
    ("wikitext", "prose"),
    [
        ("Call __init__ first.__NOTOC__ Then stop.\n__KEIN_INHALTSVERZEICHNIS__", "Call __init__ first. Then stop."),
        ("It fell in {{BCE|300}}, said {{clarify|text=someone}}.", "It fell in 300 BCE, said someone."),
        ("Say {{IPA|de|ʊlm}} at {{ill|de|Ulm Minster}}.", "Say ʊlm at Ulm Minster."),
        ("She wrote:\n{{blockquote|It is late.|A letter}}", "She wrote: It is late."),
        ("She wrote:\n:''It is too late for all of that.''", "She wrote:\nIt is too late for all of that."),
        ("{{box}}\n'''iPods''' play music.", "iPods play music."),
        ("{{box}}\n# a kind of small boat.", "a kind of small boat."),
        ("{{box}}\nქალაქი დიდია.", "ქალაქი დიდია."),
        ("The river [[File:a.png|thumb|B]] is long. [[fr:Fleuve]]", "The river is long."),
        ("The '''''Sun''''' and '''Mars''''s moons.", "The Sun and Mars's moons."),
    ],
)
def test_text_that_only_looks_like_markup_is_kept(wikitext, prose):
    assert clean(wikitext) == prose


SENTENCES, PASSAGES = (f"{unit}: markup that cannot be rendered" for unit in ("sentences", "passages"))


@pytest.mark.parametrize(
    ("wikitext", "counts"),
    [
        ("{{opening|Lia}}\n\nKept.", {PASSAGES: 1}),
        ("{{opening\n|name=Lia\n}}\nKept.", {PASSAGES: 1}),
        ("{{name\n|first=Lia\n}} was a painter. Kept.", {PASSAGES: 1, SENTENCES: 1}),
        ("{{name}}\n\nwas a painter. Kept.", {PASSAGES: 1, SENTENCES: 1}),
        ("Kept. {{saying|All is well.}}", {PASSAGES: 1}),
        ("Kept.\n<poem>All is well.</poem>", {PASSAGES: 1}),
        ("Kept. Its sign [[File:a.svg|12px]] is old.", {SENTENCES: 1}),
        ("Kept. It follows [[rfc:822]] closely.", {SENTENCES: 1}),
        ("Kept. A List<T> holds it.", {SENTENCES: 1}),
        ("Kept. It is {{convert|5|to|{{x}}|km}} long.", {SENTENCES: 1}),
        ("Kept. It is {{convert|5|km|mi|disp=number}} miles long.", {SENTENCES: 1}),
        ("Kept. An [[open link\n\nruns on|to here]].", {SENTENCES: 2}),
        ("Kept.\n* One is here.\n* Two is here.\n:''For more, see Ulm.''", {LISTS_AND_TABLES: 3}),
        ("Kept.\n= 5 is the sum.", {LISTS_AND_TABLES: 1}),
        ("Kept.\n{|\n| cell\n|}", {LISTS_AND_TABLES: 3}),
        ("Kept.\n{|\n| cell\n\nAll is well.", {LISTS_AND_TABLES: 3, UNCLOSED_TABLE: 1}),
        ("Kept.\n== Sources ==\nIt rises in the Alps.", {REFERENCES: 1}),
        ("Kept.\n== History ==\nIt is old.\n{{reflist}}", {REFERENCES: 1}),
        ("{{Infobox river\n|a=b}}\nKept.{{sfn|A|1}}\n{{river-stub}}", {}),
    ],
)
def test_whatever_could_hold_a_sentence_is_counted_when_it_is_left_out(wikitext, counts):
    drops = Drops()
    assert WikitextCleaner(drops).clean(wikitext) == "Kept."
    assert drops.counts == counts


@pytest.mark.parametrize(
    ("rule", "shown"),
    [
        ("-{H|zh-cn:激光;zh-tw:雷射;}-", ""),
        ("-{T|zh-cn:标题;zh-tw:標題}-", ""),
        ("-{-|zh-cn:激光}--{}-", ""),
        ("-{A|zh-cn:激光; zh-tw:雷射;}-", "激光"),
        ("-{ zh-hans : 激光 ; zh-hant : 雷射 }-", "激光"),
        ("-{雷射=>zh-cn:激光;雷射=>zh-sg:镭射}-", "激光"),
        ("-{zh-hans;zh-hant|激光}-", "激光"),
        ("-{R|zh:激光}-", "zh:激光"),
        ("-{甲;乙:丙}-", "甲;乙:丙"),
        ("-{zh-cn:-{激}-光;zh-tw:雷射}-", "激光"),
        ("-{zh-cn:[[雷射|激光]];zh-tw:{{lang|en|laser}}}-", "激光"),
        ("{{lang|zh|-{A|zh-cn:激光;zh-tw:雷射}-}}", "激光"),
    ],
)
def test_a_conversion_rule_shows_its_first_wording_or_nothing(rule, shown):
    assert clean(f"这是{rule}。", "zh") == f"这是{shown}。"
