"""The warnings of the task preprocess, and the shards that balance gives a run from before the shuffle changed."""

import importlib
import random
import shutil
from contextlib import nullcontext

import pytest

import tasks
from bert_core.events import Notice, listening
from bert_core.settings.options import RunOptions
from bert_core.storage.store import partial_of
from bert_pipeline.plan import keys
from bert_pipeline.plan.plan import make_plan
from bert_pipeline.plan.request import Request
from bert_pipeline.session import open_session
from corpus import balance, extract, shuffle_plan
from corpus.samples import sample_parts
from tests.support import texts
from tests.support.public_models import write_byte_level, write_unigram

WORDS = {
    "zh": ["今天", "天气", "很好", "河水", "农民", "村子", "小麦"],
    "ja": ["今日", "は", "晴れ", "です", "農家", "が", "パン"],
    "th": ["ชาวนา", "ปลูก", "ข้าว", "ที่", "หมู่บ้าน", "ริมน้ำ"],
    "bo": ["བོད་སྐད་", "ཞིང་པ་", "གྲོང་གསེབ་", "ཆུ་"],
    "ko": ["빵집", "주인은", "매일", "아침", "빵을", "굽는다"],
}
LETTERS = sorted({letter for words in WORDS.values() for word in words for letter in word})


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Runs the data stages without Prefect, and returns the shards and the warnings."""
    monkeypatch.setattr(importlib.import_module("tasks.runtime.artifacts"), "publish_markdown", lambda *_: None)
    pieces = [prefix + letter for letter in LETTERS for prefix in ("", "##")]
    vocabulary = texts.write_vocabulary(tmp_path / "tokenizer", [*texts.VOCABULARY, *pieces])

    def prepare(documents, *settings, is_recorded=True, extends=None):
        corpus = texts.write_corpus(tmp_path / "corpus.jsonl", documents)
        given = {"tokenizer": str(vocabulary.parent), "until": "balance", "set": ["evaluate.tasks=[]", *settings]}
        request = Request.of(RunOptions("bert-tiny", str(corpus), home=tmp_path / "home", **given))
        plan, events = make_plan(request), []
        record = plan.record.model_copy(update={"extends": extends})
        with open_session(request.settings, request.workspace) as session, listening(events.append):
            session.workspace.log_file.touch()
            with session.recording(record) if is_recorded else nullcontext():
                samples = tasks.preprocess.fn.__wrapped__(tasks.download.fn.__wrapped__(plan), plan)
                shards = tasks.balance.fn.__wrapped__(samples, plan.settings).output
        return shards, " ".join(event.text for event in events if isinstance(event, Notice))

    return prepare


def documents_in(language, count=30, space=""):
    draw = random.Random(0)
    return [" ".join(space.join(draw.choices(WORDS[language], k=8)) for _ in range(5)) for _ in range(count)]


def long_documents(count):
    return [" ".join(texts.documents(60, seed)) for seed in range(count)]


@pytest.mark.parametrize(
    ("count", "objective", "warns"), [(2, "mlm-nsp", True), (3, "mlm-nsp", False), (2, "mlm", False)]
)
def test_two_documents_give_no_random_pair_and_a_warning(prepare, count, objective, warns):
    _, warnings = prepare(long_documents(count), f"samples.objective={objective}")
    assert ("0% of the pairs have a random second half, where half" in warnings) == warns


def test_documents_that_are_each_as_large_as_a_part_give_too_few_random_pairs(prepare, monkeypatch):
    monkeypatch.setattr(extract, "PART_CHARACTERS", 5000)
    monkeypatch.setattr(sample_parts, "GROUP_TOKENS", 1000)
    _, warnings = prepare(long_documents(6) + texts.documents(40, seed=9), "samples.objective=mlm-nsp")
    assert "of the pairs have a random second half, where half" in warnings
    assert " 0% of the pairs" not in f" {warnings}"


@pytest.mark.parametrize(
    ("documents", "write_tokenizer", "warns"),
    [
        pytest.param(documents_in("zh"), None, True, id="Chinese"),
        pytest.param(documents_in("zh", space=" "), None, True, id="Chinese words that the tokenizer splits"),
        pytest.param(documents_in("zh"), write_byte_level, True, id="Chinese in bytes"),
        pytest.param(documents_in("zh", space=" "), write_byte_level, False, id="Chinese words in bytes"),
        pytest.param(documents_in("ja"), None, True, id="Japanese"),
        pytest.param([f"東京は晴れ {text[:20]}" for text in texts.documents(30)], write_unigram, True, id="Unigram"),
        pytest.param(documents_in("th"), None, True, id="Thai"),
        pytest.param(documents_in("th", space=" "), None, False, id="Thai words"),
        pytest.param(documents_in("bo"), None, True, id="Tibetan"),
        pytest.param(documents_in("ko", space=" "), None, False, id="Korean"),
        pytest.param(texts.documents(60) + documents_in("zh"), None, True, id="partly Chinese"),
        pytest.param([f"{text} 今天" for text in texts.documents(30)], None, False, id="English with Chinese names"),
    ],
)
def test_whole_word_masking_warns_where_it_cannot_find_words(prepare, tmp_path, documents, write_tokenizer, warns):
    if write_tokenizer:
        write_tokenizer(tmp_path / "tokenizer")
    assert "Whole-word" not in prepare(documents, "samples.objective=mlm")[1]
    _, warnings = prepare(documents, "samples.objective=mlm", "train.whole_word_masking=true")
    assert ("Whole-word masking cannot find the words" in warnings) == warns


class TestUpgrade:
    @pytest.fixture
    def shuffle(self, prepare, monkeypatch):
        """Returns the shards of 12 parts, which are more than a few. The first release had no such limit."""
        monkeypatch.setattr(balance, "BUCKET_BYTES", 20_000)
        monkeypatch.setattr(shuffle_plan, "BLOCK_PARTS", 3)

        def shuffle(*settings, as_first_release=False, **options):
            for module in (keys, balance):
                monkeypatch.setattr(module, "FEW_PARTS", 10**9 if as_first_release else 10)
            given = ["samples.objective=mlm-nsp", "samples.duplicates=12", *settings]
            return prepare(texts.documents(100), *given, **options)[0]

        return shuffle

    def test_a_run_rebuilds_the_shards_that_it_had_and_another_run_gets_new_ones(self, shuffle):
        before = shuffle(as_first_release=True)
        shutil.rmtree(before.folder)
        other = shuffle("train.steps=7")
        assert other.digest() != before.digest()
        assert shuffle().digest() == before.digest()
        assert shuffle("train.steps=7").digest() == other.digest()

    def test_an_extension_rebuilds_the_shards_of_the_run_that_it_extends(self, shuffle, tmp_path):
        before = shuffle(as_first_release=True)
        shutil.rmtree(before.folder)
        (base,) = (tmp_path / "home/runs").glob("bert-tiny-*")
        assert shuffle("train.steps=7", extends=base.name).digest() == before.digest()

    def test_stored_shards_are_used_without_a_record(self, shuffle):
        before = shuffle(as_first_release=True, is_recorded=False)
        assert shuffle(is_recorded=False).folder == shuffle().folder == before.folder

    def test_half_written_shards_are_not_mixed_with_those_of_the_new_shuffle(self, shuffle):
        shutil.rmtree((wanted := shuffle("balance.shards=4", is_recorded=False)).folder)
        before = shuffle("balance.shards=4", as_first_release=True, is_recorded=False)
        for name in ("manifest.json", "shard-00003.parquet"):
            (before.folder / name).unlink()
        before.folder.rename(partial_of(before.folder))
        assert shuffle("balance.shards=4").digest() == wanted.digest() != before.digest()
