"""Lists the few commonest templates of other large Wikipedias."""

from corpus.wikitext import measures
from corpus.wikitext.markup import REFERENCE_LIST
from corpus.wikitext.renderers import NOTHING, first, form, spaced, table
from corpus.wikitext.wikis.english import same_as_english

BULGARIAN = same_as_english("lang|lang-*")

CHINESE = same_as_english(
    "sfn*|efn*|refn|r|rp|reflist|refbegin|notelist|fact|* needed|dead link|webarchive|anchor|clear|-|main|see also|"
    "about|infobox*|*stub|authority control|nbsp|val|frac|e|sup|sub|coord|chem|lang|lang-*|nihongo|ipa|small|nowrap|"
    "math"
) | table(
    {
        "noteta|来源请求|來源請求": NOTHING,
        "convert|cvt": measures.translated(measures.convert, {" to ": "至"}),
        "link-*|le": form("{2}", "{0}"),
    }
)

FRENCH = same_as_english("sfn*|lang|lang-*|nobr|clear|infobox*|isbn") | table(
    {
        ",|article détaillé|voir homonymes|ébauche|portail|palette|autres projets": NOTHING,
        "références": REFERENCE_LIST,
        "refnec|référence nécessaire": form("{0}", ""),
        "unité|nombre": spaced,
        "date|date-": lambda arguments, named: spaced(arguments[:3], named),
        "langue": form("{texte}", "{1}"),
        "citation": form("« {0} »"),
        "s|s-": form("{0}{1} siècle", "{0}e siècle"),
        **{"e": "e", "er": "er", "1er": "1er", "1re": "1re"},
    }
)

GERMAN = same_as_english("lang|nowrap|infobox*") | table(
    {
        "anker|hauptartikel|siehe auch|begriffsklärungshinweis|normdaten|personendaten|navigationsleiste*": NOTHING,
        "höhe": form("{0} m"),
        '"': form("„{Text}“", "„{0}“"),
        "ipa|polytonisch": first,
    }
)

POLISH = same_as_english("r|lang|nowrap") | table(
    {"odn|fakt|osobny artykuł|inne znaczenia|kontrola autorytatywna|* infobox": NOTHING, "przypisy": REFERENCE_LIST}
)

PORTUGUESE = same_as_english("sfn*|efn*|lang|lang-*|nowrap|reflist") | table(
    {"carece de fontes|artigo principal|info/*|portal3": NOTHING, "referências": REFERENCE_LIST}
)

RUSSIAN = same_as_english("sfn*|efn*|lang|lang-*|nobr|main") | table(
    {"нет аи|нет аи в разделе|другие значения": NOTHING, "примечания": REFERENCE_LIST}
)

SPANISH = same_as_english("sfn*|refn|lang|lang-*|nowrap|nihongo") | table(
    {"harvnp|cita requerida|ap|ficha de *|control de autoridades": NOTHING, "listaref": REFERENCE_LIST}
)
