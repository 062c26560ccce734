"""Lists the common templates of the Italian Wikipedia, where `Bio` writes the opening sentence of every biography."""

import re

from corpus.wikitext.markup import BOX, HOLE, raised
from corpus.wikitext.renderers import NOTHING, Named, form, table
from corpus.wikitext.wikis.english import same_as_english

_REWORDING_FIELDS = ("Pseudonimo", "Soprannome", "Floruit", "PreAttività", "NazionalitàNaturalizzato", "Cittadinanza")
"""These fields of `Bio` change the sentence in ways that are not rendered here."""


def _measure(arguments: list[str], named: Named) -> str:
    """Renders `{{M|3|u=cm}}`, or its older form with the prefix and the unit apart, `{{M|3|c|m}}`."""
    if not arguments:
        return HOLE
    exponent = f"×10{raised(named['e'])}" if named.get("e") else ""
    unit = named.get("u") or named.get("ul") or "".join(arguments[1:3]).removeprefix("-")
    unit = re.sub(r"(?<=[a-zA-Z])-?\d\b", lambda power: raised(power[0]), unit)
    return f"{arguments[0]}{exponent} {unit}".strip()


def _biography(arguments: list[str], named: Named) -> str:
    def listed(separator: str, *fields: str) -> str:
        return separator.join(filter(None, map(named.get, fields)))

    def event(kind: str) -> str:
        return ", ".join(filter(None, [named.get(f"Luogo{kind}"), listed(" ", f"GiornoMese{kind}", f"Anno{kind}")]))

    name, ending = listed(" ", "Titolo", "Nome", "Cognome", "PostCognome"), named.get("FineIncipit") or _who_is(named)
    if not name or not ending or any(map(named.get, _REWORDING_FIELDS)):
        return BOX
    if apposition := named.get("PostCognomeVirgola"):
        name += f", {apposition}"
    life = "; ".join(filter(None, [named.get("PreData"), " – ".join(filter(None, map(event, ("Nascita", "Morte"))))]))
    sentence = _continued(f"{name} ({life})" if life else name, ending)
    return sentence if named.get("Punto") == "no" or sentence.endswith(".") else f"{sentence}."


def _who_is(named: Named) -> str:
    """Returns the predicate, such as "è una pittrice italiana", or nothing if a field is missing."""
    occupations = list(filter(None, map(named.get, ("Attività", "Attività2", "Attività3"))))
    if not occupations or not named.get("Nazionalità") or named.get("Sesso") not in ("M", "F"):
        return ""
    if named["Sesso"] == "F":
        verb, article = "è stata", "un&#39;" if re.match("[aeiou]", occupations[0]) else "una "
    else:
        verb, article = "è stato", "uno " if re.match("s[^aeiou]|[xyz]|gn|p[ns]", occupations[0]) else "un "
    if others := named.get("AttivitàAltre"):
        listed = _continued(", ".join(occupations), others)
    else:
        listed = " e ".join(filter(None, [", ".join(occupations[:-1]), occupations[-1]]))
    predicate = f"{verb if named.get('AnnoMorte') else 'è'} {article}{listed} {named['Nazionalità']}"
    return _continued(predicate, named.get("PostNazionalità", ""))


def _continued(text: str, more: str) -> str:
    return text + more if not more or more[0] in ",.;:" else f"{text} {more}"


WIKIPEDIA = same_as_english("lang|lang-*|nowrap|nihongo|clear|sp|'") | table(
    {
        "vedi anche|nota disambigua|torna a|portale|interprogetto|controllo di autorità|infobox*": NOTHING,
        "senza fonte|citazione necessaria|cn|chiarire": form("{0}", ""),
        "citazione": form(" «{0}» "),
        "m": _measure,
        "bio": _biography,
    }
)
