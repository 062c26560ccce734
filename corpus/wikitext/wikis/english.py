"""Lists the common templates of the English Wikipedia and Wiktionary."""

import re

from corpus.wikitext import measures
from corpus.wikitext.markup import HOLE, REFERENCE_LIST, raised
from corpus.wikitext.renderers import NOTHING, Named, Table, first, form, joined, last, table


def _japanese(arguments: list[str], named: Named) -> str:
    name, *others = list(filter(None, arguments[:3])) or [HOLE]
    return f"{name} ({', '.join(others)})" if others else name


def _chinese(arguments: list[str], named: Named) -> str:
    return ", ".join(filter(None, [*arguments[:1], *(named.get(key) for key in ("c", "s", "t", "p"))])) or HOLE


def _after_language(arguments: list[str], named: Named) -> str:
    """Renders the first argument, or the second in the template's form that starts with a language's code."""
    has_code = len(arguments) > 1 and re.fullmatch("[a-z]{2,3}(-[A-Za-z]+)?", arguments[0])
    return named.get("lt") or named.get("label") or first(arguments[1:] if has_code else arguments, {})


def _word(arguments: list[str], named: Named) -> str:
    """Renders a link to a dictionary's entry: its target, or the label that follows it."""
    return last(arguments[:2], {})


WIKIPEDIA = table(
    {
        # Citations and notes
        "sfn*|efn*|refn|refnest|r|rp|ref|ref label|note label|note|cref|cref2|inflation-fn|inflation/fn": NOTHING,
        "webarchive": NOTHING,
        "reflist|refbegin|notelist|references": REFERENCE_LIST,
        # Requests for clean-up, some of which can wrap the words that they question
        "fact|cn|who|whom|when|where|which|why|how|what|by whom|according to whom|who says|clarify|dubious|vague|"
        "verify *|* needed|* inline|*-inline|failed verification|better source|unreliable source|unreliable source?|"
        "dead link|cbignore|update after": form("{text}", ""),
        # Layout, boxes, and notes about the article
        "anchor|clear|clear left|clear right|clearleft|clearright|-|shy|wbr|zwj|zwnj|lrm|rlm|pp|pp-*|use *|"
        "short description|main|main article|see also|further|about|for|other uses|distinguish|redirect|redirect2|"
        "toc *|toclimit|tocleft|tocright|good article|featured article|infobox*|*taxobox|speciesbox|taxonbar|*stub|"
        "authority control|portal|portal bar|navboxes|commons|commons category|sister project links|wiktionary|"
        "wikiquote|wikisource|multiple image|wide image|div col|div col end|refend|expand section|refimprove|"
        "unreferenced|unreferenced section|disambiguation": NOTHING,
        # Symbols
        "nbsp|nbs|space|spaces|thinsp|sp|hair space": " ",
        "snd|spnd|sndash|spaced ndash|spaced en dash|dash": " – ",
        "mdash|mdashb|em dash|emdash|--": "—",
        "ndash|en dash|endash": "–",
        **{"'": "&#39;", "'s": "&#39;s", "' \"": '&#39;"', "\" '": '"&#39;', "·": " · ", "\\": " / "},
        **{"nbhyph": "-", "pi": "π", "times": "×", "eqm": "⇌", "okina": "ʻ"},
        # Numbers, measures and dates
        "convert|cvt": measures.convert,
        "val": measures.value,
        "frac|sfrac|fraction": measures.fraction,
        "as of|asof": measures.as_of,
        "birth date|death date|start date|end date|birth date and age|death date and age|dts": measures.date,
        "coord": measures.coordinates,
        "e|x10^": lambda arguments, named: f"×10{raised(joined(arguments, named))}",
        "sup": form("<sup>{0}</sup>"),
        "bce": form("{0} BCE", "BCE"),
        "ce": form("{0} CE", "CE"),
        "circa|c.|ca": form("c. {0} – c. {1}", "c. {0}", "c."),
        "floruit|fl.": form("fl. {0}–{1}", "fl. {0}", "fl."),
        "reign|r.": form("r. {0}–{1}", "r. {0}"),
        "us$|usd": form("US${0}", "US$"),
        "£|gbp": form("£{0}"),
        "€|eur|euro": form("€{0}"),
        "¥|jpy": form("¥{0}"),
        "cad": form("CA${0}"),
        "aud": form("A${0}"),
        "currency": form("{0} {1}"),
        "solar mass": form("{0} solar masses"),
        "solar radius": form("{0} solar radii"),
        "solar luminosity": form("{0} solar luminosities"),
        # Names, quotations, and words of other languages
        "née|nee": form("née {0}", "née"),
        "uss": form("USS {0}"),
        "hms": form("HMS {0}"),
        "ship": form("{0} {1}"),
        "isbn": form("ISBN {0}"),
        "harvtxt": lambda arguments, named: f"{' & '.join(arguments[:-1])} ({last(arguments, {})})",
        "bibleverse|bibleref2": form("{0} {1}", "{0}"),
        "blockquote|quote|quotation|cquote": form(" {text} ", " {quote} ", " {0} "),
        "angbr|angle bracket|vr": form("⟨{0}⟩"),
        "ipablink": form("&#91;{0}&#93;"),
        "ipaslink": form("/{0}/"),
        "gloss": form("‘{0}’"),
        "nihongo|nihongo3|nihongo4": _japanese,
        "zh": _chinese,
        "chem|chem2": lambda arguments, named: re.sub(r"[_^{}]", "", joined(arguments, named)),
        "sic": lambda arguments, named: "".join(arguments),
        "linktext|not a typo|gaps|nihongo2": joined,
        "lang|langx|rtl-lang|wikt-lang|script|native name": form("{text}", "{1}"),
        "transl|transliteration|tlit|w|color|colour|resize|font color": last,
        "ipa|ill|interlanguage link|interlanguage link multi|illm": _after_language,
        "code": form("{code}", "{0}"),
        # These show their first argument, in some style.
        "nowrap|nobr|nobold|noitalic|small|smaller|big|large|em|strong|sub|sc|smallcaps|small caps|abbr|tooltip|math|"
        "mvar|var|mono|kbd|samp|ipa link|unicode|polytonic|vanchor|visible anchor|nts|date|flag|flagcountry|railgauge|"
        "rail gauge|track gauge|ruby|citation needed span|keypress|lang-*|script/*": first,
    }
)


def same_as_english(names: str) -> Table:
    """Returns the named templates, for a wiki that has copied them from the English Wikipedia."""
    return {name: WIKIPEDIA[name] for name in names.split("|")}


WIKTIONARY = same_as_english("w|sic|smallcaps|nowrap|lang") | table(
    {
        "context|cx|label|lb|senseid|defdate": NOTHING,
        "m|l|mention|link": lambda arguments, named: _word(arguments[1:], named),
        "term": _word,
        "gloss": form("({0})"),
        "circa|c.": form("c. {0}"),
    }
)
