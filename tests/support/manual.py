"""Reads the manual's pages, and the commands and links in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def commands_in(page):
    """Returns the `bert-pipeline` commands in a page's shell blocks, each on one line and without its comment."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = (line for block in blocks for line in block.replace("\\\n", " ").splitlines())
    return [re.sub(r"\s+#.*", "", line) for line in lines if line.startswith("bert-pipeline ")]


def prose_of(page):
    """Returns a page's text without its code blocks, in which a comment would look like a heading."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links_in(page):
    """Returns the file and the anchor of each link within the project. The anchor may be empty."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / (target or page.name)).resolve(), anchor) for target, anchor in links]


def anchors_in(page):
    """Returns the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page).lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
