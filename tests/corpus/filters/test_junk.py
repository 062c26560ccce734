import json
import random
from itertools import compress, groupby, product

import pytest

from corpus.filters import junk
from corpus.filters.drops import BOILERPLATE, REPETITION, SYMBOLS
from corpus.readers.document import join_paragraphs
from tests.support.web_pages import PAGES

in_every_script = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


@in_every_script
def test_a_page_loses_its_menus_and_its_notice_and_keeps_its_article(page):
    assert junk.clean(page.text) == (page.article, (*page.above, *page.below), None)


@in_every_script
def test_prose_stays_whole_with_its_heading_and_so_does_one_short_line(page):
    for text in (page.article, "\n".join([page.paragraphs[0], page.above[1], page.paragraphs[1]]), page.above[0]):
        assert junk.clean(text) == (text, (), None)


@in_every_script
def test_junk_is_dropped_whole_under_its_reason(page):
    numbers = " ".join(f"{number * 7919 % 1000}.{number} | +{number}%" for number in range(30))
    for text, reason in [
        ("\n".join(page.above), BOILERPLATE),
        (" ".join([page.notice] * 8), REPETITION),
        ("\n".join([page.notice] * 30), REPETITION),
        (f"{page.above[0]} {numbers}", SYMBOLS),
        (page.above[0] + "\ufffd▲😀" * 20, SYMBOLS),
    ]:
        assert junk.clean(text) == (text, (), reason)


def test_a_notice_with_a_full_stop_does_not_make_thai_look_unfinished():
    page = PAGES["th"]
    assert page.article in junk.clean(f"{page.text}\n{PAGES['en'].paragraphs[0]}").text


def test_a_long_cookie_notice_goes_and_an_article_on_cookies_stays():
    notice = f"{PAGES['ru'].notice} {PAGES['ru'].paragraphs[1]}"
    page = "\n".join([PAGES["ru"].article, PAGES["en"].article, *PAGES["ru"].above, notice])
    assert junk.clean(page).removed_lines == (*PAGES["ru"].above, notice)
    recipe = PAGES["en"].article.replace("seed", "cookies").replace("market", "cookie market")
    assert junk.clean(recipe) == (recipe, (), None)


@pytest.mark.parametrize(
    "text",
    [
        "春风过小桥，\n细雨落青苗。\n夜半无人语，\n孤舟听晚潮。",
        "The river rose for three days, and the farmers\ncarried their seed to the school on the hill\nbehind it.",
        "“Is it safe?”\n“Nobody knows.”\n“Then we will take the boat.”\n“Yes, we will.”",
        PAGES["en"].article.upper(),
        f"{PAGES['en'].article.replace(chr(10), ' ')} Picture © the town.\nMore follows tomorrow.",
    ],
    ids=["verse", "wrapped lines", "dialogue", "capitals", "a picture's credit"],
)
def test_unusual_prose_stays_whole(text):
    assert junk.clean(text) == (text, (), None)


def test_no_choice_of_lines_scores_higher_than_the_one_made():
    def total(scores, is_kept):
        gaps = sum(not kept for kept, _ in groupby(is_kept))
        at_edges = min(gaps, (not is_kept[0]) + (not is_kept[-1]))
        return sum(compress(scores, is_kept)) - at_edges * junk.EDGE_COST - (gaps - at_edges) * junk.GAP_COST

    generator = random.Random(0)
    for _ in range(300):
        scores = [generator.randint(-300, 300) for _ in range(generator.randint(1, 7))]
        best = max(total(scores, choice) for choice in product([False, True], repeat=len(scores)))
        assert total(scores, junk._best_runs(scores)) == best, scores


def test_every_line_of_any_text_is_kept_or_reported():
    generator = random.Random(0)
    lines = [line for page in PAGES.values() for line in page.text.split("\n")]
    lines += ["".join(chr(generator.randrange(32, 0x110000)) for _ in range(40)) for _ in range(50)]
    for _ in range(300):
        chosen = generator.choices(lines, k=generator.randint(1, 30))
        text, removed, _ = junk.clean("\n".join(chosen))
        assert sorted([*text.split("\n"), *removed]) == sorted(chosen)


def test_real_articles_stay_and_real_pages_shrink(real_data):
    def cleaned(name):
        with (real_data / "web" / name).open(encoding="utf-8") as lines:
            return [junk.clean(join_paragraphs(json.loads(line)["text"].splitlines())) for line in lines]

    assert sum(bool(each.reason) for each in cleaned("pages-clean.jsonl")) <= 9
    assert sum(bool(each.removed_lines) for each in cleaned("pages.jsonl")) > 170
