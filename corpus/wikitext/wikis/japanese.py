"""Lists the common templates of the Japanese Wikipedia."""

from corpus.wikitext import measures
from corpus.wikitext.markup import REFERENCE_LIST
from corpus.wikitext.renderers import NOTHING, first, form, last, table
from corpus.wikitext.wikis.english import same_as_english

WIKIPEDIA = same_as_english(
    "sfn*|efn*|refn|refnest|r|rp|ref|ref label|note|note label|cref2|webarchive|reflist|refbegin|refend|notelist|"
    "* needed|*-inline|anchor|clear|clearleft|-|pp|pp-*|main|see also|redirect|toc *|good article|featured article|"
    "infobox*|*stub|div col|div col end|commons|wiktionary|nbsp|spaces|ndash|mdash|val|frac|sfrac|e|sup|sub|coord|nts|"
    "isbn|chem|lang|lang-*|rtl-lang|transl|ipa|unicode|color|small|smaller|nowrap|math|mvar|code|ruby|quotation"
) | table(
    {
        "要出典|要検証|要曖昧さ回避|いつ|誰|誰2|* icon|*スタブ|基礎情報*|出典の明記|独自研究|複数の問題|"
        "otheruses|see|seealso|main2|normdaten|ウィキポータルリンク|sisterlinks|commonscat|commons&cat": NOTHING,
        "脚注ヘルプ|notelist2": REFERENCE_LIST,
        "convert|cvt": measures.translated(measures.convert, {" to ": "～"}),
        "読み仮名|読み仮名 ruby不使用": form("{0}（{1}）", "{0}"),
        "仮リンク|ill|ill2": form("{label}", "{0}"),
        "isbn2": form("ISBN {0}"),
        "fontsize": last,
        "en|de|fr|la|el|pt|zh|ipa2|ilq|要出典範囲|いつ範囲|独自研究範囲|jis2004フォント": first,
    }
)
