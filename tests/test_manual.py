"""What can be held against the product without running anything. tests/drills/test_manual.py runs the commands."""

import re
import shlex
import subprocess
import sys

import pytest
import typer

from bert_cli.main import app
from bert_core.settings.options import setting_names
from tests.support.manual import PAGES, ROOT, commands_in


def test_the_settings_reference_is_what_make_docs_writes():
    written = subprocess.check_output([sys.executable, ROOT / "docs/write_settings.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == written


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_options_and_settings_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
    for line in commands_in(page):
        _, name, *arguments = shlex.split(re.split(" [|>] ", line)[0])
        options = {option for each in typer.main.get_command(app).commands[name].params for option in each.opts}
        assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= options
        assert set(re.findall(r"--set '?([\w.]+)=", line)) <= set(setting_names())
