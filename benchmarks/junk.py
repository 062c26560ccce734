"""Times the junk filter against datatrove's Gopher filters for repetition and quality, each on one core and in turn.

    python -m venv datatrove && datatrove/bin/pip install datatrove==0.10.1 spacy regex
    python benchmarks/junk.py --data DIR --datatrove-python datatrove/bin/python [--json]

Both filter DIR/web/pages.jsonl, which has all the visible text of 181 pages. The result is the median CPU time of three
new processes, without their imports. pages-clean.jsonl has the same pages' articles as people labelled them, which
shows how much boilerplate goes and how much of the articles stays. Our thresholds were chosen on the even pages alone.
The filter also reads every dump in DIR/wikipedia, of which it should remove next to nothing in any script.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import HERE, arguments, compared, in_turn, report, run_on_one_core

from corpus.filters import junk
from corpus.readers import read_documents
from corpus.readers.document import join_paragraphs
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions

SHINGLE_CHARACTERS = 20
HALVES = {"even pages": slice(0, None, 2), "odd pages": slice(1, None, 2)}


def texts_of(file: Path) -> list[str]:
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def cleaned(text: str) -> str:
    result = junk.clean(join_paragraphs(text.splitlines()))
    return "" if result.reason else result.text


def time_ours(file: Path) -> float:
    texts, started = texts_of(file), time.process_time()
    for text in texts:
        cleaned(text)
    return time.process_time() - started


def ours(file: Path) -> float:
    program = f"import sys; sys.path[:0] = [{str(HERE)!r}]; from junk import *; print(time_ours(Path({str(file)!r})))"
    return float(run_on_one_core([sys.executable, "-c", program]).output)


def theirs(python: Path, file: Path) -> Any:
    return json.loads(run_on_one_core([python, HERE / "peers/datatrove_gopher.py", file]).output)


def kept_by_peer(python: Path, file: Path) -> list[str]:
    return [text if is_kept else "" for text, is_kept in zip(texts_of(file), theirs(python, file)["kept"], strict=True)]


def shingles(text: str) -> list[str]:
    """Returns every run of characters without white space, since the two files break their lines differently."""
    text = "".join(text.split())
    return [text[start : start + SHINGLE_CHARACTERS] for start in range(len(text) - SHINGLE_CHARACTERS + 1)]


def separation(pages: list[str], articles: list[str], kept: list[str]) -> dict[str, float]:
    """Measures in shingles. Those of a page that its article lacks are boilerplate."""
    boilerplate = boilerplate_kept = article_text = article_kept = 0
    for page, article, rest in zip(*(map(shingles, each) for each in (pages, articles, kept)), strict=True):
        of_article = set(article)
        boilerplate += sum(each not in of_article for each in page)
        boilerplate_kept += sum(each not in of_article for each in rest)
        article_text += len(of_article.intersection(page))
        article_kept += len(of_article.intersection(page, rest))
    return {
        "boilerplate_removed": round(1 - boilerplate_kept / boilerplate, 3),
        "article_kept": round(article_kept / article_text, 3),
    }


def losses(texts: list[str], kept: list[str]) -> dict[str, float]:
    share = sum(map(len, map("".join, map(str.split, kept)))) / sum(map(len, map("".join, map(str.split, texts))))
    return {"documents": len(texts), "dropped": kept.count(""), "text_kept": round(share, 4)}


def quality(data: Path, python: Path) -> Iterator[dict[str, Any]]:
    files = data / "web/pages.jsonl", data / "web/pages-clean.jsonl"
    pages, articles = map(texts_of, files)
    sides = {
        "ours": [list(map(cleaned, texts)) for texts in (pages, articles)],
        "datatrove": [kept_by_peer(python, file) for file in files],
    }
    for side, (of_pages, of_articles) in sides.items():
        for name, half in HALVES.items():
            yield {"filter": side, "text": name, **separation(pages[half], articles[half], of_pages[half])}
            yield {"filter": side, "text": f"{name}, clean", **losses(articles[half], of_articles[half])}
    for dump in sorted((data / "wikipedia").glob("*wiki-*")):
        with dump.open("rb") as stream:
            texts = [
                each.text for each in read_documents(TextFile(stream, dump.name, ReadOptions(keep_truncated=True)))
            ]
        yield {"filter": "ours", "text": dump.name, **losses(texts, list(map(cleaned, texts)))}


def main() -> None:
    options = arguments(__doc__, "--datatrove-python")
    python, pages = options.datatrove_python, options.data / "web/pages.jsonl"
    megabytes = sum(len(text.encode()) for text in texts_of(pages)) / 1e6
    medians = in_turn(3, lambda: ours(pages), lambda: theirs(python, pages)["seconds"])
    qualities = list(quality(options.data, python))
    report([compared("junk", "datatrove", megabytes, *medians) | {"quality": qualities}], options.json)
    for each in [] if options.json else qualities:
        print(", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in each.items()))


if __name__ == "__main__":
    main()
