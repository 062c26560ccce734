import re
from pathlib import Path

from bert_core.storage.kinds import KINDS
from bert_pipeline.plan.keys import VERSIONS
from corpus.filters.base import FILTER_RESULTS

ROOT = Path(__file__).parents[3]
PACKAGES = ("bert_cli", "flows", "tasks", "bert_pipeline", "training", "corpus", "bert_core")


def test_every_kind_that_the_source_builds_has_a_row():
    sources = [file.read_text() for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    built = {kind for source in sources for kind in re.findall(r'\bSpec\(\s*"(\w+)"', source)}
    assert {"tokenizer", "text"} <= built
    beside_train = {"checkpoint"}
    assert {*built, *VERSIONS, FILTER_RESULTS} - KINDS.keys() <= beside_train
