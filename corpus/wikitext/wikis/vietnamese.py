"""Lists the common templates of the Vietnamese Wikipedia."""

from corpus.wikitext import measures
from corpus.wikitext.markup import REFERENCE_LIST
from corpus.wikitext.renderers import NOTHING, form, table
from corpus.wikitext.wikis.english import same_as_english

_WORDS_OF_MEASURES = {
    **{" to ": " đến ", " and ": " và ", " or ": " hoặc ", " by ": " × ", "acres": "mẫu Anh", "people": "người"},
    **{"thousand": "nghìn", "million": "triệu", "billion": "tỷ", "sq mi": "dặm vuông"},
}

WIKIPEDIA = same_as_english(
    "sfn*|efn*|refn|r|rp|ref|ref label|note|note label|cref|cref2|webarchive|reflist|refbegin|refend|notelist|fact|"
    "* needed|* inline|*-inline|clarify|dubious|better source|dead link|anchor|clear|clear left|clear right|-|pp|pp-*|"
    "short description|main|main article|see also|further|toc *|toclimit|infobox*|*taxobox|authority control|commons|"
    "wiktionary|multiple image|div col|div col end|nbsp|sp|snd|ndash|mdash|en dash|em dash|·|\\|val|frac|e|sup|sub|"
    "coord|nts|cad|isbn|uss|chem|sic|lang|lang-*|native name|transl|nihongo|zh|linktext|ipa|ipa link|angbr|unicode|"
    "polytonic|ill|color|small|big|nowrap|nobold|sc|abbr|math|mvar|code|mono|visible anchor|flag|track gauge|date|"
    "quote|cquote"
) | table(
    {
        "chú thích*|số trang|cần *|liên kết hỏng|khi nào|chính|bài chi tiết|xem thêm|bài cùng tên|đổi hướng|sơ khai*|"
        "thông tin *|thể loại commons|kiểm soát tính nhất quán|thanh chủ đề|1000 bài cơ bản|sao chọn lọc": NOTHING,
        "tham khảo|đầu tham khảo": REFERENCE_LIST,
        "convert|cvt|chuyển đổi": measures.translated(measures.convert, _WORDS_OF_MEASURES),
        "birth date|death date|start date|end date|birth date and age|death date and age|dts": form(
            "{2} tháng {1} năm {0}", "tháng {1} năm {0}", "{0}"
        ),
        "as of|tính đến": lambda arguments, named: (
            ("tính đến " if named.get("lc") else "Tính đến ")
            + form("ngày {2} tháng {1} năm {0}", "tháng {1} năm {0}", "năm {0}")(arguments, named)
        ),
        "circa|c.": form("khoảng {0}", "khoảng"),
    }
)
