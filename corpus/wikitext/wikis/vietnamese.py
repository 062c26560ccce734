"""Lists the common templates of the Vietnamese Wikipedia."""

from corpus.wikitext import measures
from corpus.wikitext.markup import HOLE, REFERENCE_LIST
from corpus.wikitext.renderers import NOTHING, Named, form, table
from corpus.wikitext.wikis.english import same_as_english

_WORDS_OF_MEASURES = {
    **{" to ": " đến ", " and ": " và ", " or ": " hoặc ", " by ": " × ", "acres": "mẫu Anh", "people": "người"},
    **{"thousand": "nghìn", "million": "triệu", "billion": "tỷ", "sq mi": "dặm vuông"},
}


def _date(arguments: list[str], named: Named) -> str:
    """Renders a year, a month and a day, of which the last two may be missing."""
    year, month, day = [*arguments, "", "", ""][:3]
    month = str(measures.MONTHS.index(month) + 1) if month in measures.MONTHS else month
    if not (year + month + day).isdecimal():
        return HOLE
    parts = {"ngày": day, "tháng": month, "năm": year}
    return " ".join(f"{word} {number.lstrip('0')}" for word, number in parts.items() if number)


def _as_of(arguments: list[str], named: Named) -> str:
    lead = "" if named.get("bare") else "Kể từ " if named.get("since") else "Tính đến "
    return named.get("alt") or (lead.lower() if named.get("lc") else lead) + _date(arguments, named)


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
        "birth date|death date|start date|end date|birth date and age|death date and age|dts": _date,
        "as of|tính đến": _as_of,
        "pull quote": form(" {0} "),
        "circa|c.": form("khoảng {0}", "khoảng"),
    }
)
