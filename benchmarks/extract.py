"""Times the cleaning of a compressed dump against wikiextractor, each on one core and in turn.

    python -m venv hf && hf/bin/pip install wikiextractor==3.1.0
    python benchmarks/extract.py --data DIR --wikiextractor-python hf/bin/python [--json]

Both turn English XML in bzip2 into JSON Lines, and the result is the median of nine whole processes. wikiextractor runs
with `--no-templates`, its fastest setting: these dumps define no templates, so its first pass would find nothing.
Every dump in DIR/wikipedia is also read by both, to compare how much body text is kept and how clean it is.
"""

import bz2
import html
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from common import arguments, compared, in_turn, report, run_on_one_core

from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions

TIMED_DUMPS = ("enwiki-latest-pages-articles1*", "enwiki-2022*", "enwiki-minidump*")
LEFTOVER = re.compile(
    r"\{\{|\}\}|\[\[|\]\]|\{\||\|\}|''|</?[a-z]+[ >/]|&[a-z]+;|__[A-Z]+__|thumb\||\d+px|^[=*#|!]|\|\s*\w+\s*=|"
    r"[(（][\s,;、]*[)）]"
)


def xml_of(dump: Path) -> str:
    """Returns the dump's whole pages as text, since the peer reads nothing else."""
    with dump.open("rb") as stream:
        xml = "".join(TextFile(stream, dump.name, ReadOptions(keep_truncated=True)).chunks())
    return xml[: xml.rindex("</page>")] + "</page>\n</mediawiki>\n"


def ours(dump: Path, home: Path) -> tuple[float, list[str]]:
    command = [Path(sys.executable).with_name("bert-pipeline"), "extract", dump, "--home", home]
    seconds, output = run_on_one_core(command)
    return seconds, paragraphs(output)


def theirs(python: Path, dump: Path) -> tuple[float, list[str]]:
    options = ["--json", "--no-templates", "--processes", "1", "--quiet", "--output", "-"]
    seconds, output = run_on_one_core([python, "-m", "wikiextractor.WikiExtractor", *options, dump])
    return seconds, list(map(html.unescape, paragraphs(output)))


def paragraphs(json_lines: str) -> list[str]:
    texts = (json.loads(line)["text"] for line in json_lines.split("\n") if line)
    return [paragraph for text in texts for paragraph in text.split("\n") if paragraph]


def quality(name: str, our_text: list[str], their_text: list[str]) -> dict[str, Any]:
    """Compares how clean and how long both texts are. All of the peer's text counts, even its headings."""
    return {
        "dump": name,
        "paragraphs": len(our_text),
        "with_leftovers": sum(bool(LEFTOVER.search(paragraph)) for paragraph in our_text),
        "peer_with_leftovers": sum(bool(LEFTOVER.search(paragraph)) for paragraph in their_text),
        "text_ratio": round(sum(map(len, our_text)) / sum(map(len, their_text)), 3) if their_text else None,
    }


def main() -> None:
    options = arguments(__doc__, "--wikiextractor-python")
    dumps = sorted(path for path in (options.data / "wikipedia").iterdir() if "index" not in path.name)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        qualities = []
        for dump in dumps:
            (plain := folder / "dump.xml").write_text(xml_of(dump), encoding="utf-8")
            qualities.append(quality(dump.name, ours(plain, folder)[1], theirs(options.wikiextractor_python, plain)[1]))

        # The English dumps as one, so that start-up weighs little on either side.
        first, *others = (xml_of(dump) for pattern in TIMED_DUMPS for dump in dumps if dump.match(pattern))
        pages = "".join(xml[xml.index("<page>") :].removesuffix("</mediawiki>\n") for xml in others)
        xml = first.replace("</mediawiki>", f"{pages}</mediawiki>").encode()
        (joined := folder / "dump.xml.bz2").write_bytes(bz2.compress(xml))
        medians = in_turn(9, lambda: ours(joined, folder)[0], lambda: theirs(options.wikiextractor_python, joined)[0])
    report([compared("dump", "wikiextractor", len(xml) / 1e6, *medians) | {"quality": qualities}], options.json)
    for each in [] if options.json else qualities:
        print(
            "{dump}: {with_leftovers} of {paragraphs:,} paragraphs have markup or an empty bracket "
            "(the peer: {peer_with_leftovers}); our text over the peer's: {text_ratio}".format(**each)
        )


if __name__ == "__main__":
    main()
