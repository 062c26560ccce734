"""Renders a template as running text: as nothing, as some text, or as HOLE if the template is unknown.

HOLE is a marker that makes the cleaner drop the bracket or the sentence around it.
Most wikis keep the English names of common templates beside their own, so one table serves them all.
"""

import functools
import re
from collections.abc import Callable

from corpus.wikitext import measures
from corpus.wikitext.markup import BOX, HOLE, REFERENCE_LIST, raised
from corpus.wikitext.measures import Named

Renderer = Callable[[list[str], Named], str]

_SILENT = re.compile(
    # Citations and notes
    r"sfn\w*|efn[\w-]*|refn|refnest|r|rp|ref|(ref|note) label|note|cref2?|#tag:ref|inflation[-/]fn|"
    r"webarchive|chú thích.*|số trang|"
    # Requests for clean-up
    r"fact|cn|who|whom|when|where|which|why|how|what|by whom|according to whom|who says|clarify|dubious|vague|"
    r"verify .*|.* needed|.*[ -]inline|failed verification|better source|unreliable source\??|dead link|cbignore|"
    r"update after|要出典|要検証|いつ|誰2?|cần .*|来源请求|"
    # Layout, and notes about the article
    r"anchor|anker|clear.*|-|shy|wbr|zwj|zwnj|lrm|rlm|pp(-.*)?|use .*|short description|main( article)?|see also|"
    r"further|toc.*|good article|featured article|defaultsort:.*|displaytitle:.*|infobox.*|"
    # Wiktionary's labels before a definition
    r"context|cx|label|lb|senseid|defdate"
)
_REFERENCE_LISTS = {"reflist", "refbegin", "notelist", "references", "tham khảo", "脚注ヘルプ", "références"}
_SYMBOLS = {
    **dict.fromkeys(("nbsp", "nbs", "space", "spaces", "thinsp", "sp", "hair space"), " "),
    **dict.fromkeys(("snd", "spnd", "sndash", "spaced ndash", "spaced en dash", "dash"), " – "),
    **dict.fromkeys(("mdash", "mdashb", "em dash", "emdash", "--"), "—"),
    **dict.fromkeys(("ndash", "en dash", "endash"), "–"),
    **{"'": "&#39;", "'s": "&#39;s", "' \"": '&#39;"', "\" '": '"&#39;', "=": "&#61;", "!": "&#124;", "·": " · "},
    **{"nbhyph": "-", "pi": "π", "times": "×", "eqm": "⇌", "\\": " / ", "okina": "ʻ", "bce": "BCE", "ce": "CE"},
}
_NAMED_ARGUMENT = re.compile(r"\s*+([\w -]{1,40})=(.*)", re.DOTALL)


def _form(*forms: str) -> Renderer:
    """Returns a renderer that fills in the first of `forms` for which the template has the arguments."""

    def render(arguments: list[str], named: Named) -> str:
        for form in forms:
            try:
                return form.format(*arguments, **named)
            except (IndexError, KeyError):
                continue
        return HOLE

    return render


def _last(arguments: list[str], named: Named) -> str:
    return named.get("text") or next(filter(None, reversed(arguments)), HOLE)


def _joined(arguments: list[str], named: Named) -> str:
    return "".join(arguments) or HOLE


def _japanese(arguments: list[str], named: Named) -> str:
    first, *others = list(filter(None, arguments[:3])) or [HOLE]
    return f"{first} ({', '.join(others)})" if others else first


def _chinese(arguments: list[str], named: Named) -> str:
    return ", ".join(filter(None, [*arguments[:1], *(named.get(key) for key in ("c", "s", "t", "p"))])) or HOLE


def _chemical(arguments: list[str], named: Named) -> str:
    return re.sub(r"[_^{}]", "", _joined(arguments, named))


def _sic(arguments: list[str], named: Named) -> str:
    return "".join(arguments)


_RENDERERS_BY_NAMES: dict[str, Renderer] = {
    "convert|cvt|chuyển đổi": measures.convert,
    "val": measures.value,
    "frac|sfrac|fraction": measures.fraction,
    "as of|asof": measures.as_of,
    "birth date|death date|start date|end date|birth date and age|death date and age|dts": measures.date,
    "coord": measures.coordinates,
    "e|x10^": lambda arguments, named: f"×10{raised(_joined(arguments, named))}",
    "sup": lambda arguments, named: f"<sup>{_joined(arguments, named)}</sup>",
    "höhe": _form("{0} m"),
    "circa|c.|ca": _form("c. {0} – c. {1}", "c. {0}", "c."),
    "floruit|fl.": _form("fl. {0}", "fl."),
    "reign|r.": _form("r. {0}–{1}", "r. {0}"),
    "née|nee": _form("née {0}", "née"),
    "us$|usd": _form("US${0}", "US$"),
    "£|gbp": _form("£{0}"),
    "€|eur|euro": _form("€{0}"),
    "¥|jpy": _form("¥{0}"),
    "cad": _form("CA${0}"),
    "aud": _form("A${0}"),
    "currency": _form("{0} {1}"),
    "solar mass": _form("{0} solar masses"),
    "solar radius": _form("{0} solar radii"),
    "solar luminosity": _form("{0} solar luminosities"),
    "uss": _form("USS {0}"),
    "hms": _form("HMS {0}"),
    "ship": _form("{0} {1}"),
    "isbn": _form("ISBN {0}"),
    "harvtxt": lambda arguments, named: f"{' & '.join(arguments[:-1])} ({_last(arguments, {})})",
    "bibleverse|bibleref2": _form("{0} {1}", "{0}"),
    "angbr|angle bracket|vr": _form("⟨{0}⟩"),
    "ipablink": _form("&#91;{0}&#93;"),
    "ipaslink": _form("/{0}/"),
    '"': _form("„{0}“", "„{Text}“"),
    "gloss": _form("({0})"),
    "読み仮名|読み仮名 ruby不使用": _form("{0}（{1}）", "{0}"),
    "nihongo|nihongo3|nihongo4": _japanese,
    "zh": _chinese,
    "chem|chem2": _chemical,
    "sic": _sic,
    "linktext|not a typo|gaps|nihongo2": _joined,
    "lang|langx|rtl-lang|wikt-lang|script|native name": _form("{text}", "{1}"),
    "m|l|mention": _form("{1}"),
    "transl|transliteration|tlit|w|color|colour|resize|font color": _last,
    "ill|interlanguage link|interlanguage link multi|仮リンク|illm": _form("{lt}", "{label}", "{0}"),
    # These show their first argument, in some style.
    "nowrap|nobr|nobold|noitalic|small|smaller|big|large|em|strong|sub|sc|smallcaps|small caps|abbr|tooltip|math|"
    "mvar|var|code|mono|kbd|samp|ipa|ipa2|ipa link|unicode|polytonic|vanchor|visible anchor|formatnum|formnum|nts|"
    "date|flag|flagcountry|railgauge|rail gauge|track gauge|term|ruby|en|ilq|要出典範囲|いつ範囲|jis2004フォント|"
    "citation needed span|keypress|lang-|link-|script/": _form("{text}", "{code}", "{0}"),
}
_RENDERERS = {name: renderer for names, renderer in _RENDERERS_BY_NAMES.items() for name in names.split("|")}
_FAMILY = re.compile(r"lang-|link-|script/")


def render_template(template: str, render_links: Callable[[str], str]) -> str:
    """Renders what stands between a template's braces. The templates inside it must be rendered already."""
    if template[:10].lower() == "formatnum:":
        template = template.replace(":", "|", 1)
    name, bar, rest = template.partition("|")
    text_or_renderer = _look_up(name[:80])
    if isinstance(text_or_renderer, str):
        return text_or_renderer
    if text_or_renderer:
        return text_or_renderer(*_arguments(render_links(rest).split("|") if bar else []))
    # A box laid out over several lines stands apart from the text, even where the text follows it at once.
    return BOX if "\n|" in template or "\n |" in template else HOLE


@functools.lru_cache(maxsize=10_000)
def _look_up(name: str) -> Renderer | str | None:
    """Returns a template's fixed text, or the function that renders it, or None if it is unknown."""
    name = name.strip().lower().replace("_", " ")
    if name in _SYMBOLS:
        return _SYMBOLS[name]
    if renderer := _RENDERERS.get(family[0] if (family := _FAMILY.match(name)) else name):
        return renderer
    if name in _REFERENCE_LISTS:
        return REFERENCE_LIST
    return "" if _SILENT.fullmatch(name) else None


def _arguments(parts: list[str]) -> tuple[list[str], Named]:
    positional: list[str] = []
    named: Named = {}
    for part in parts:
        if match := _NAMED_ARGUMENT.match(part):
            named[match[1].strip()] = match[2].strip()
        else:
            positional.append(part.strip())
    while str(len(positional) + 1) in named:
        positional.append(named.pop(str(len(positional) + 1)))
    return positional, named
