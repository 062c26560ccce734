"""What a night makes of the nights before it, on the line that the first release wrote."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from bert_core.errors import UserError
from bert_core.settings.options import resolve_settings
from bert_core.storage.record import RunRecord
from bert_core.workspace import Workspace
from bert_pipeline.nightly.line_sources import require_related, sources_of
from bert_pipeline.nightly.model_line import Attempt, ModelLine
from bert_pipeline.plan.night_plan import plan_night
from bert_pipeline.plan.plan import make_plan
from bert_pipeline.plan.request import Request
from tests.support.released import write_documents

ARCHIVE = Path(__file__).parents[1] / "fixtures/release-1/workspace.tar.xz"


@pytest.fixture
def tonight(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)
    write_documents(Path("nights/3.jsonl"), seed=4)

    def plan(*overrides, corpus="nights", mode="continue"):
        given = {"corpus": corpus, "task": "labelled.csv", "nightly": mode, "backup": "backup"}
        settings, workspace = resolve_settings("nightly.yaml", list(overrides), **given), Workspace(tmp_path / "home")
        planned = plan_night(make_plan(Request(settings, workspace)), workspace)
        return planned, planned.night

    return plan


def test_a_night_that_the_release_began_keeps_its_name_and_later_nights_rotate(tonight):
    plan, night = tonight()
    assert (plan.record.name, plan.rotation, night.start) == ("nightly-350f4211", 0, night.line.history.latest)
    for rotation in (1, 2):
        night.line.record(night.attempt(plan.record, ["too bad"]))
        write_documents(Path(f"nights/new-{rotation}.jsonl"), seed=10 + rotation)
        plan, night = tonight()
        assert plan.rotation == rotation
    night.line.roll_back(night.line.history.latest.run)
    assert tonight()[0].record.name == plan.record.name
    plan, night = tonight(mode="retrain")
    assert (plan.rotation, night.rotation, night.start) == (0, 2, None)


@pytest.mark.parametrize("mode", ["continue", "retrain"])
def test_new_files_come_after_the_old_ones_whatever_their_names_and_stay_there(tonight, mode):
    def names(plan):
        return [Path(source.location).stem for source in plan.sources]

    write_documents(Path("nights/0.jsonl"), seed=5)
    plan, night = tonight(mode=mode)
    assert names(plan) == ["1", "2", "0", "3"]

    promoted_file = night.line.workspace.runs / night.line.history.latest.run / "run.json"
    promoted = json.loads(promoted_file.read_text())
    promoted_file.write_text(json.dumps(promoted | {"pins": plan.record.pins}))
    write_documents(Path("nights/00.jsonl"), seed=6)
    assert names(tonight(mode=mode)[0]) == ["1", "2", "0", "3", "00"]


def test_another_corpus_is_refused_unless_the_line_is_named(tonight):
    with pytest.raises(UserError, match=r"trained on \S+/nights, and tonight's corpus is \S+/text\. .*promotion\.name"):
        tonight(corpus="text")
    assert tonight("promotion.name=nightly", corpus="text")[1].start
    assert not tonight("promotion.name=other", corpus="text")[1].line.history.attempts
    shutil.move("nights", "moved")
    plan, night = tonight(corpus="moved")
    assert night.attempt(plan.record, []).sources == [str(Path("moved").absolute())]


@pytest.mark.parametrize(
    ("before", "now", "is_related"),
    [
        ("wikipedia:en@20261101", "wikipedia:en", True),
        ("wikipedia:en", "wikipedia:en /data/law", True),
        ("wikipedia:en /data/law", "/data/law/", True),
        ("/data/law/a.jsonl", "file:///data/law", True),
        ("/data/law", "/data/law/*.jsonl", True),
        ("/dumps/enwiki-20261101-pages.xml.bz2", "/dumps/enwiki-latest-pages.xml.bz2", True),
        ("s3://text/news/2026-11-30", "s3://text/news/2026-12-01", True),
        ("hf://datasets/us/law@v1/train", "hf://datasets/us/law@v2/train", True),
        ("wikipedia:en", "wikipedia:de", False),
        ("wikipedia:en /data/law", "wikipedia:en /data/medicine", False),
        ("/data/law", "/data/law-firms", False),
        ("/data/corpus1", "/data/corpus2", False),
        ("/dumps/enwiki-20261101-pages.xml.bz2", "/dumps/dewiki-20261101-pages.xml.bz2", False),
        ("hf://datasets/us/law/en", "hf://datasets/us/law/de", False),
    ],
)
def test_a_corpus_that_grew_or_a_newer_dump_is_related(tmp_path, before, now, is_related):
    def record_of(sources):
        return RunRecord(name="run", request="", settings={"corpus": {"sources": sources.split()}}, pins={})

    line = ModelLine(Workspace(tmp_path), "adapt")
    line.history.attempts = [
        Attempt(outcome="promoted", run="a", fingerprint="", sources=sources_of(record_of(before)))
    ]
    if is_related:
        require_related(line, record_of(now))
    else:
        with pytest.raises(UserError, match=r"promotion\.name=adapt"):
            require_related(line, record_of(now))
