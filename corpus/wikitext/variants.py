"""Renders the `-{…}-` rules with which wikis in Chinese, Serbian and other languages convert between scripts."""

import re

from corpus.wikitext.markup import HOLE

_MAX_RULE_NESTING = 3
_RULE = re.compile(r"-\{((?:[^{}]++|\{\{[^{}]*+\}\})*+)\}-")
_VARIANT = r"\s*+(?:zh|sr|sh|kk|ku|tg|uz|iu|gan|wuu|crh|shi|ban|mni|tly|zgh)(?:-[a-zA-Z]++)*+\s*+"
_FLAGS = re.compile(rf"(?:[AHTDNR;\s-]|{_VARIANT})*+\|")
_FIRST_WORDING = re.compile(rf"(?:[^;=]*+=>)?{_VARIANT}:")
_NEXT_WORDING = re.compile(rf";(?:(?:[^;=]*+=>)?{_VARIANT}:|\s*+$)")


def render_rules(text: str) -> str:
    for _ in range(_MAX_RULE_NESTING):
        text, rendered = _RULE.subn(lambda rule: _render_rule(rule[1]), text)
        if not rendered:
            break
    return text


def _render_rule(rule: str) -> str:
    """Returns a rule's text, or the first of its wordings. The flags say whether it shows at all."""
    flags = set()
    if listed := _FLAGS.match(rule):
        flags, rule = {flag.strip() for flag in listed[0][:-1].split(";")}, rule[listed.end() :]
    if flags & {"H", "T", "-"}:  # These add a rule for the page, set its title, or remove a rule.
        return ""
    if flags & {"D", "N"}:  # These show a description that the wiki writes.
        return HOLE
    if "R" in flags or not (start := _FIRST_WORDING.match(rule)):
        return rule
    return _NEXT_WORDING.split(rule[start.end() :], maxsplit=1)[0].strip()
