"""Lists the known templates of each wiki, by the name of its database. A new wiki is a table here."""

from corpus.wikitext.renderers import Table
from corpus.wikitext.wikis import english, italian, japanese, others, vietnamese

TABLES: dict[str, Table] = {
    "enwiki": english.WIKIPEDIA,
    "simplewiki": english.WIKIPEDIA,  # It imports its templates from the English Wikipedia.
    "enwiktionary": english.WIKTIONARY,
    "itwiki": italian.WIKIPEDIA,
    "jawiki": japanese.WIKIPEDIA,
    "viwiki": vietnamese.WIKIPEDIA,
    "bgwiki": others.BULGARIAN,
    "dewiki": others.GERMAN,
    "eswiki": others.SPANISH,
    "frwiki": others.FRENCH,
    "plwiki": others.POLISH,
    "ptwiki": others.PORTUGUESE,
    "ruwiki": others.RUSSIAN,
    "zhwiki": others.CHINESE,
}
