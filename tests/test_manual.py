"""Checks that what the manual names exists. tests/drills/test_manual.py also runs its commands."""

import re
import shlex
import subprocess
import sys

import pytest
import typer

from bert_cli.main import app
from bert_core.settings.overrides import setting_names
from tests.support.manual import PAGES, ROOT, anchors_in, commands_in, links_in, prose_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
each_page_but_the_changelog = pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name != "CHANGELOG.md"], ids=lambda page: page.name
)


def test_the_settings_reference_is_what_make_docs_writes():
    written = subprocess.check_output([sys.executable, ROOT / "docs/write_settings.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == written


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {linked for linked, _ in links_in(ROOT / "README.md")} == {ROOT / "README.md"}


@each_page
def test_every_link_and_anchor_resolves(page):
    for linked, anchor in links_in(page):
        assert linked.exists()
        if anchor:
            assert anchor in anchors_in(linked), linked


@each_page
def test_commands_take_the_options_and_settings_that_are_shown(page):
    commands = typer.main.get_command(app).commands
    for line in commands_in(page):
        _, name, *arguments = shlex.split(re.split(" [|>] ", line)[0])
        options = {option for each in commands[name].params for option in each.opts + each.secondary_opts}
        assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= options
        assert set(re.findall(r"--(?:set|sweep) '?([\w.]+)=", line)) <= set(setting_names())


@each_page
def test_the_settings_that_the_text_names_exist(page):
    sections = "|".join({name.partition(".")[0] for name in setting_names() if "." in name})
    named = re.findall(rf"`(?:--set '?)?((?:{sections})\.\w+)[`=]", prose_of(page))
    settings = {name for name in named if not name.endswith((".py", ".json", ".safetensors", ".onnx", ".tsv"))}
    assert settings <= set(setting_names())


@each_page_but_the_changelog
def test_the_source_files_that_the_text_names_exist(page):
    folders = "|".join(folder.name for folder in ROOT.iterdir() if (folder / "__init__.py").exists())
    named = re.findall(rf"`((?:{folders}|benchmarks|deployments)/[\w./]*)`", prose_of(page))
    assert [path for path in named if not (ROOT / path).exists()] == []
