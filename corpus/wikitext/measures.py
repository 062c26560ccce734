"""Renders the templates for numbers, measures and dates. A measure stays in its author's unit."""

import re

from corpus.wikitext.markup import HOLE, raised
from corpus.wikitext.renderers import Named, Renderer

_NUMBER = re.compile(r"[-−–+]?[\d.,][\d.,+/e×–-]*")
_RANGE_WORDS = {
    **{word: f" {word} " for word in ("to", "and", "or", "by", "×", "±")},
    **{"-": "–", "–": "–", "x": " × ", "*": " × ", "+/-": " ± ", "+": " + ", ",": ", ", "to about": " to about "},
    **{"to(-)": " to ", "and(-)": " and ", ", and": ", and ", ", or": ", or ", "xx": " × "},
}
_UNITS = {
    "C": "°C",
    "F": "°F",
    "C-change": "°C",
    "F-change": "°F",
    "oilbbl": "barrels",
    "acre": "acres",
    "LT": "long tons",
    "ST": "short tons",
    "MT": "t",
    "USgal": "US gal",
    "impgal": "imp gal",
    "kmh": "km/h",
    "um": "μm",
    "PD": "people",
}
_SCALES = {"e3": "thousand", "e6": "million", "e9": "billion", "e12": "trillion"}
_PREFIXES = {"k": "e3", "M": "e6", "G": "e9", "T": "e12"}
_ENGLISH_WORD = re.compile(r" (?:to|and|or|by) |\b(?:sq \w+|cu \w+|imp|[a-z]{4,})\b")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


def convert(arguments: list[str], named: Named) -> str:
    """Renders `{{convert}}` with arguments such as `5|km|mi`, `5|to|8|km` or `5|ft|6|in|m`."""
    shown, is_whole = "", False
    for index in range(0, len(arguments) - 1, 2):
        number, word = arguments[index : index + 2]
        if not _NUMBER.fullmatch(number) or not word or "=" in word:
            break
        shown += number.replace("+", " ") if "/" in number else number
        name = unit(word).removesuffix("s") if shown == "1" and word in _UNITS else unit(word)
        shown += _RANGE_WORDS.get(word) or f" {name} "
        is_whole = word not in _RANGE_WORDS
    # With these displays, the author writes the unit or the number beside the template.
    return shown.strip() if is_whole and not named.get("disp", "").endswith(("number", "number only", "unit")) else HOLE


def translated(render: Renderer, words: dict[str, str]) -> Renderer:
    """Returns a renderer for a wiki in another language. A measure with an English word not in `words` is a hole."""

    def render_translated(arguments: list[str], named: Named) -> str:
        return _ENGLISH_WORD.sub(lambda word: words.get(word[0], HOLE), render(arguments, named))

    return render_translated


def unit(code: str) -> str:
    if "/" in code and len(code) < 20:
        return "/".join(map(unit, code.split("/")))
    if scaled := re.fullmatch(r"(e\d+)(\D.{0,15})|([kMGT])(oilbbl|cuft|USgal)", code):
        scale = _SCALES.get(scaled[1] or _PREFIXES[scaled[3]])
        return f"{scale} {unit(scaled[2] or scaled[4])}" if scale else HOLE
    code = re.sub(r"^(sq|cu)(?=mi|ft|in|yd|km|m$)", r"\1 ", code)
    return _UNITS.get(code) or re.sub(r"(?<=[a-z])[23]$", lambda power: raised(power[0]), code)


def value(arguments: list[str], named: Named) -> str:
    if not arguments or len(arguments) > 2:
        return HOLE
    number, *uncertainty = arguments
    number += "".join(each if each.startswith("(") else f"±{each}" for each in uncertainty)
    exponent = f"×10{raised(named['e'])}" if "e" in named else ""
    units = "/".join(filter(None, [named.get("u") or named.get("ul"), named.get("up") or named.get("upl")]))
    return f"{named.get('p', '')}{number}{exponent} {unit(units)}".strip()


def fraction(arguments: list[str], named: Named) -> str:
    """Renders a fraction after a space, since a whole number may stand before the template."""
    forms = {1: " 1/{}", 2: " {}/{}", 3: " {} {}/{}"}
    return forms.get(len(arguments), "/" if not arguments else HOLE).format(*arguments)


def date(arguments: list[str], named: Named) -> str:
    """Renders a year, a month and a day, of which the last two may be missing."""
    year, month, day = [*arguments, "", "", ""][:3]
    if month.isdecimal():
        month = MONTHS[int(month) - 1] if len(month) < 3 and 1 <= int(month) <= 12 else HOLE
    return " ".join(filter(None, [day.lstrip("0"), month, year])) if year else HOLE


def as_of(arguments: list[str], named: Named) -> str:
    if "alt" in named:
        return named["alt"]
    lead = "" if named.get("bare") else "Since " if named.get("since") else "As of "
    return (lead.lower() if named.get("lc") else lead) + date(arguments, named)


def coordinates(arguments: list[str], named: Named) -> str:
    if named.get("display") in ("title", "t"):
        return ""
    shown, marks = "", iter("°′″")
    for argument in arguments:
        if argument in ("N", "S", "E", "W"):
            shown, marks = f"{shown}{argument} ", iter("°′″")
        elif _NUMBER.fullmatch(argument):
            shown += argument + next(marks, HOLE)
    return shown.strip() if shown.endswith(" ") else ", ".join(arguments[:2]) or HOLE
