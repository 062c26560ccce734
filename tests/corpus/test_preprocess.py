import os
import random
import re
import signal
import unicodedata
from collections import Counter
from contextlib import closing
from hashlib import sha256

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from bert_core.cluster.jobs import DevicesJob
from bert_core.cluster.ray_handle import RayHandle
from bert_core.errors import TransientError, UserError
from bert_core.events import listening
from bert_core.files import files_under, write_text
from bert_core.processes.threads import ThreadPool
from bert_core.results.data import TextCounts
from bert_core.storage.store import Store
from bert_core.workspace import Workspace
from corpus import extract
from corpus.filters import on_disk, selection
from corpus.filters.base import Filter
from corpus.labelled.word_order import word_order_task
from corpus.preprocess import preprocess, step_versions
from corpus.samples.part_files import read_part
from corpus.tokenizer.files import load_tokenizer
from tasks.preprocess import warnings_of
from tests.support import texts
from tests.support.commands import run, wait_until
from tests.support.prepared import digests, preprocess_job, tiny_settings

LONG_CHUNKS = ["samples.objective=mlm", "samples.length=512"]
CHUNKS = tiny_settings(*LONG_CHUNKS)


def records(folder):
    read = read_part if folder.name == "train" else pq.read_table
    return [record for file in folder.iterdir() for record in read(file).to_pylist()]


def rows(folder):
    return Counter(tuple(record["input_ids"]) for record in records(folder))


def warnings_in(counters):
    return warnings_of(TextCounts(**counters))


def finished_parts(root):
    return {file: file.stat().st_mtime_ns for file in root.glob("store/*/*[!l]/manifest.json")}


def test_held_out_documents_stay_held_out_as_the_corpus_grows_and_only_new_files_are_read(tmp_path):
    old = texts.write_corpus(tmp_path / "old.jsonl", texts.documents(300))
    new = texts.write_corpus(tmp_path / "new.jsonl", texts.documents(300, seed=1) + texts.documents(50))
    counters = preprocess(preprocess_job(tmp_path, [old], CHUNKS, "before"))
    grown = preprocess_job(tmp_path, [new, old], CHUNKS, "after")
    before = finished_parts(tmp_path)
    preprocess(grown)
    added = finished_parts(tmp_path).items() - before.items()
    assert sorted(file.parent.parent.name for file, _ in added) == ["minhash", "text", "tokens"]
    assert 15 < counters["heldout_documents"] < 45
    assert rows(tmp_path / "before/heldout") < rows(tmp_path / "after/heldout")
    assert not rows(tmp_path / "after/heldout") & rows(tmp_path / "after/train")


def test_the_size_of_parts_does_not_change_the_samples(tmp_path, monkeypatch):
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(100))
    preprocess(preprocess_job(tmp_path / "whole", [corpus], CHUNKS))
    monkeypatch.setattr(extract, "PART_CHARACTERS", 5000)
    preprocess(preprocess_job(tmp_path / "parts", [corpus], CHUNKS))
    assert len(list((tmp_path / "parts/store/tokens").glob("*/manifest.json"))) > 3
    assert rows(tmp_path / "whole/samples/train") == rows(tmp_path / "parts/samples/train")


def test_many_small_files_are_read_in_bundles_and_one_more_redoes_only_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "BUNDLE_FILES", 20)
    files = [texts.write_corpus(tmp_path / f"{seed}.jsonl", texts.documents(2, seed)) for seed in range(151)]
    before = preprocess(preprocess_job(tmp_path, files[:70] + files[71:], CHUNKS, "before"))
    cached = finished_parts(tmp_path)
    counters = preprocess(preprocess_job(tmp_path, files, CHUNKS))
    added = Counter(file.parent.parent.name for file in finished_parts(tmp_path).keys() - cached.keys())
    assert 3 < len(list(tmp_path.glob("store/text/*/manifest.json"))) < 20
    assert added["text"] == added["tokens"] in (1, 2)
    assert (before["formats"], counters["formats"]) == ({"JSON Lines": 150}, {"JSON Lines": 151})

    monkeypatch.setattr(extract, "FEW_FILES", 200)
    assert preprocess(preprocess_job(tmp_path, files, CHUNKS, "alone")) == counters
    assert digests(tmp_path / "alone") == digests(tmp_path / "samples")


def test_two_documents_are_enough_and_one_is_not(tmp_path):
    two = texts.write_corpus(tmp_path / "two.jsonl", [*texts.documents(2), "\u200b"])
    counters = preprocess(preprocess_job(tmp_path, [two], CHUNKS))
    assert (counters["train_samples"], counters["heldout_samples"]) == (1, 1)
    assert counters["drops"]["counts"] == {"documents: no tokens": 1}
    one = texts.write_corpus(tmp_path / "one.jsonl", texts.documents(1))
    with pytest.raises(UserError, match="only one distinct document"):
        preprocess(preprocess_job(tmp_path, [one], CHUNKS, "one"))


def test_a_trained_tokenizer_keeps_every_script_whole_and_is_trained_once(tmp_path):
    written = [f"{text} {' '.join(texts.SCRIPTS.values())}" for text in texts.documents(50)]
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", written)
    first = preprocess(preprocess_job(tmp_path, [corpus], CHUNKS, "first", train_tokenizer=True))
    preprocess(preprocess_job(tmp_path, [corpus], CHUNKS, "second", train_tokenizer=True))
    tokenizer = load_tokenizer(tmp_path / "first/tokenizer")
    for text in texts.SCRIPTS.values():
        assert tokenizer.encode(unicodedata.normalize("NFD", text.upper())).tokens == ["[CLS]", *text.split(), "[SEP]"]
    assert (first["unknown_share"], first["pieces_per_word"], warnings_in(first)) == (0, 1, [])
    assert digests(tmp_path / "first") == digests(tmp_path / "second")


def test_a_relearned_vocabulary_has_no_word_from_a_document_that_quotes_the_dev_set(tmp_path):
    quoted = "The ferry to Zanzibar left the old harbour long before the baker had opened his shop."
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", [*texts.documents(50), quoted])
    settings = tiny_settings(*LONG_CHUNKS, "tokenizer.relearn=true", f"model.init_from={tmp_path}")

    def words(name, *dev):
        preprocess(preprocess_job(tmp_path, [corpus], settings, name, train_tokenizer=True, evaluation_sentences=dev))
        return load_tokenizer(tmp_path / name / "tokenizer").get_vocab()

    assert ("zanzibar" in words("all"), "zanzibar" in words("clean", quoted)) == (True, False)


@pytest.mark.parametrize(("lowercase", "expected"), [("true", ["the", "the"]), ("false", ["The", "the"])])
def test_lowercase_decides_whether_a_trained_tokenizer_keeps_the_case(tmp_path, lowercase, expected):
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(20))
    settings = tiny_settings(*LONG_CHUNKS, f"tokenizer.lowercase={lowercase}")
    preprocess(preprocess_job(tmp_path, [corpus], settings, train_tokenizer=True))
    assert load_tokenizer(tmp_path / "samples/tokenizer").encode("The the").tokens[1:-1] == expected


def test_a_row_in_the_table_of_filters_is_applied_cached_counted_and_keyed_while_it_is_on(tmp_path, monkeypatch):
    searched = []

    def rows_with_coal(documents):
        searched.append(documents)
        return [row for row, text in enumerate(documents) if "coal" in text]

    def find(corpus):
        return corpus.search_texts(rows_with_coal, 7, {"word": "coal"}, "Searching")

    new = Filter("coal", "about coal", find, is_on=lambda corpus: corpus.language == "en", version=7)
    before, switched_on = step_versions(CHUNKS.corpus), tiny_settings(*LONG_CHUNKS, "corpus.language=en")
    monkeypatch.setattr(selection, "FILTERS", [*selection.FILTERS, new])
    assert (step_versions(CHUNKS.corpus), step_versions(switched_on.corpus)) == (before, before | {"coal": 7})

    corpus = texts.write_corpus(tmp_path / "a.jsonl", ["the coal", "The coal", "the baker", "the city", "the miner"])
    assert preprocess(preprocess_job(tmp_path, [corpus], CHUNKS, "off"))["documents"] == 4
    for name in ("on", "again"):
        counters = preprocess(preprocess_job(tmp_path, [corpus], switched_on, name))
        assert counters["documents"] == 3
        assert counters["drops"]["examples"] == {
            "documents: duplicate": ["The coal"],
            "documents: about coal": ["the coal"],
        }
    assert len(searched) == 1


def test_a_tokenizer_that_does_not_fit_is_called_out(tmp_path):
    corpus = texts.write_corpus(
        tmp_path / "corpus.jsonl", ["The bakers пекут" + " ." * 6, "The miners 판다" + " ." * 6]
    )
    (warning,) = warnings_in(preprocess(preprocess_job(tmp_path, [corpus], CHUNKS)))
    assert "does not fit the corpus: 10.0% of the tokens are unknown, and a word has 1.1 pieces" in warning


def test_pairs_from_documents_of_one_sentence_are_called_out(tmp_path):
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", " ".join(texts.documents(20)).split(". "))
    (warning,) = warnings_in(preprocess(preprocess_job(tmp_path, [corpus], tiny_settings())))
    assert warning.startswith("100% of the pairs have a random second half")


def test_a_broken_attempts_part_that_has_been_damaged_since_is_made_again(tmp_path):
    def break_off(event):
        if (event.label, event.done) == ("Making samples", 1):
            raise KeyboardInterrupt

    job = preprocess_job(tmp_path, [texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(50))], CHUNKS)
    with pytest.raises(KeyboardInterrupt), listening(break_off):
        preprocess(job)
    (job.folder / "train/part-00000.arrow").write_bytes(b"")
    assert preprocess(job)["train_samples"] == len(records(job.folder / "train"))


def test_copies_and_quotations_of_the_dev_set_go_and_every_token_is_accounted_for(tmp_path, monkeypatch):
    monkeypatch.setattr(on_disk, "RECORDS_IN_MEMORY", 30)
    dev = "Shares of the harbour company rose 4 percent on Friday , after it sold its last boats ."
    quoting = "It said: “SHARES of the harbour company rose 4 percent on Friday, after it sold its last boats.”"
    written = texts.documents(100)
    corpora = [texts.write_corpus(tmp_path / "a.jsonl", [*written, written[0], quoting]), tmp_path / "b.txt"]
    corpora[1].write_text("\r\n".join(written[:20]))
    settings = tiny_settings("samples.objective=mlm", "samples.length=16")
    counters = preprocess(preprocess_job(tmp_path, corpora, settings, evaluation_sentences=(dev,)))
    drops = counters["drops"]["counts"]
    assert (drops["documents: duplicate"], drops["documents: overlaps the evaluation set"]) == (21, 1)
    assert counters["drops"]["examples"]["documents: overlaps the evaluation set"] == [quoting]
    assert counters["documents"] == 100
    kept = sum(len(row) - 2 for side in ("train", "heldout") for row in rows(tmp_path / "samples" / side).elements())
    assert kept + sum(count for reason, count in drops.items() if reason.startswith("tokens")) == counters["tokens"]
    assert sum(counters["length_histogram"]) == counters["train_samples"]


VARIANTS = {
    "spacing": lambda text: text.replace(" ", "  ", 1).replace(".", " ."),
    "case": str.upper,
    "Unicode form": lambda text: unicodedata.normalize("NFD", text).replace(" ", "\u00a0").replace("e", "ｅ"),
    "invisible": lambda text: text.replace("ar", "a\u00adr\u200b"),
}


def with_variants(tmp_path):
    written = [f"Café: {text}" for text in texts.documents(100)]
    copies = [[variant(text) for text in written] for variant in VARIANTS.values()]
    return [texts.write_corpus(tmp_path / f"{n}.jsonl", each) for n, each in enumerate([written, *copies])]


def test_deduplicate_drops_copies_in_any_case_spacing_or_unicode_form(tmp_path):
    corpora = with_variants(tmp_path)
    preprocess(preprocess_job(tmp_path, corpora[:1], CHUNKS, "alone"))
    counters = preprocess(preprocess_job(tmp_path, corpora, CHUNKS))
    assert counters["drops"]["counts"]["documents: duplicate"] == 400
    assert digests(tmp_path / "samples") == digests(tmp_path / "alone")


def test_without_deduplicate_all_copies_are_kept_on_the_side_of_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(on_disk, "RECORDS_IN_MEMORY", 150)
    corpora, settings = with_variants(tmp_path)[:3], tiny_settings(*LONG_CHUNKS, "corpus.deduplicate=false")
    preprocess(preprocess_job(tmp_path, corpora[:1], settings, "alone"))
    preprocess(preprocess_job(tmp_path, corpora, settings))
    for side in ("train", "heldout"):
        assert rows(tmp_path / "samples" / side) == dict.fromkeys(rows(tmp_path / "alone" / side), 3)


def test_a_document_is_held_out_by_the_hash_of_its_exact_text(tmp_path):
    """Stored checkpoints resume only on the same samples, so this rule must not change."""
    written = texts.documents(200)
    preprocess(preprocess_job(tmp_path, [texts.write_corpus(tmp_path / "a.jsonl", written)], CHUNKS))
    heldout = [text for text in written if int.from_bytes(sha256(text.encode()).digest()[8:16]) < 0.1 * 2**64]
    tokenizer = load_tokenizer(tmp_path / "samples/tokenizer")
    assert rows(tmp_path / "samples/heldout") == Counter(tuple(tokenizer.encode(text).ids) for text in heldout)


def test_decontaminate_finds_the_end_of_a_long_dev_text_among_thousands(tmp_path):
    draw = random.Random(0)
    dev = tuple(" ".join(draw.choices(texts.WORDS, k=60)) for _ in range(5000))
    quoting = [f"It ends: {dev[number][-120:].strip().upper()}" for number in (0, 2500, 4999)]
    corpus = texts.write_corpus(tmp_path / "a.jsonl", [*texts.documents(50), *quoting])
    drops = preprocess(preprocess_job(tmp_path, [corpus], CHUNKS, evaluation_sentences=dev))["drops"]
    assert drops["counts"]["documents: overlaps the evaluation set"] == 3
    assert drops["examples"]["documents: overlaps the evaluation set"] == quoting


@pytest.mark.parametrize("few_files", [0, 100], ids=["in bundles", "alone"])
def test_weights_repeat_one_source_and_thin_out_another(tmp_path, monkeypatch, few_files):
    monkeypatch.setattr(extract, "FEW_FILES", few_files)
    corpora = [
        texts.write_corpus(tmp_path / f"{word}.jsonl", [f"{word} {text}" for text in texts.documents(400, seed)])
        for seed, word in enumerate(["coal", "wheat"])
    ]
    settings = tiny_settings(*LONG_CHUNKS, "corpus.sources=[a, b]", "corpus.weights=[2.5, 0.5]")
    counters = preprocess(preprocess_job(tmp_path, corpora, settings))
    train = rows(tmp_path / "samples/train")
    coal, wheat = ([n for row, n in train.items() if texts.VOCABULARY[row[1]] == word] for word in ("coal", "wheat"))
    assert (set(coal), set(wheat)) == ({2, 3}, {1})
    assert (np.mean(coal), len(wheat) / len(coal)) == pytest.approx((2.5, 0.5), abs=0.08)
    assert len(train) + counters["heldout_samples"] + counters["drops"]["counts"]["documents: a weight below 1"] == 800


def test_stored_masks_differ_in_each_duplicate_and_a_second_length_tokenizes_nothing(tmp_path):
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(100))
    preprocess(preprocess_job(tmp_path, [corpus], tiny_settings("samples.objective=mlm"), "short"))
    tokenized = finished_parts(tmp_path)
    preprocess(preprocess_job(tmp_path, [corpus], CHUNKS, "plain"))
    options = ["samples.static_masks=true", "samples.duplicates=3", "samples.bin_size=16"]
    preprocess(preprocess_job(tmp_path, [corpus], tiny_settings(*LONG_CHUNKS, *options)))
    assert finished_parts(tmp_path) == tokenized

    restored = Counter()
    for row in records(tmp_path / "samples/train"):
        ids = np.array(row["input_ids"])
        ids[row["masked_positions"]] = row["masked_labels"]
        restored[tuple(ids)] += 1
        assert (len(row["masked_labels"]), row["bin"]) == (round(0.15 * len(ids)), (len(ids) - 1) // 16)
    assert restored == dict.fromkeys(rows(tmp_path / "plain/train"), 3)
    assert set(rows(tmp_path / "samples/train").values()) == {1}


def test_the_demos_task_is_balanced_and_true(tmp_path):
    subjects = list(texts.SUBJECTS)
    documents = [f"The old {a} near the {b} near the {c}. " * 3 for a in subjects for b in subjects for c in subjects]
    preprocess(preprocess_job(tmp_path, [texts.write_corpus(tmp_path / "corpus.jsonl", documents)], CHUNKS))
    task = word_order_task(files_under(tmp_path / "samples/heldout-documents"), tmp_path / "samples/tokenizer")
    for rows in (task.train, task.dev):
        for shuffled, intact in zip(rows[::2], rows[1::2], strict=True):
            assert (task.labels[shuffled.label], task.labels[intact.label]) == ("shuffled", "intact")
            assert re.fullmatch(r"the old \w+ near the \w+ near the \w+\.", intact.first)
            assert shuffled.first != intact.first
            assert sorted(shuffled.first.split()) == sorted(intact.first.split())
    assert not {example.first for example in task.train} & {example.first for example in task.dev}


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    handle = RayHandle(Workspace(tmp_path_factory.mktemp("home")), None)
    yield handle
    handle.close()


@pytest.mark.slow
class TestOnRay:
    def test_the_output_is_the_same_and_special_tokens_in_the_text_stay_text(self, tmp_path, ray):
        corpora = [
            texts.write_corpus(
                tmp_path / f"{seed}.jsonl", [f"{text} [MASK] [SEP]" for text in texts.documents(40, seed)]
            )
            for seed in range(3)
        ]
        on_ray = ray.call(preprocess_job(tmp_path / "ray", corpora, CHUNKS))
        assert on_ray == preprocess(preprocess_job(tmp_path / "here", corpora, CHUNKS))
        assert digests(tmp_path / "ray/samples") == digests(tmp_path / "here/samples")
        ending = tuple(texts.VOCABULARY.index(token) for token in ["[", "mask", "]", "[", "sep", "]", "[SEP]"])
        assert {row[-7:] for row in rows(tmp_path / "ray/samples/train")} == {ending}

    def test_killing_a_worker_and_then_the_driver_loses_only_the_parts_in_flight(self, tmp_path, ray):
        corpora = [texts.write_corpus(tmp_path / f"{seed}.jsonl", texts.documents(3000, seed)) for seed in range(24)]
        job = preprocess_job(tmp_path / "ray", corpora, tiny_settings())

        def kill(title, once_there_are):
            wait_until(lambda: len(finished_parts(tmp_path / "ray")) > once_there_are)
            children = psutil.Process().children(recursive=True)
            os.kill([child for child in children if title in " ".join(child.cmdline())][-1].pid, signal.SIGKILL)

        with ThreadPool(1) as pool:
            broken = pool.submit(ray.call, job)
            kill("ray::_run_part", once_there_are=3)
            kill("bert_core.cluster.ray_entry", once_there_are=28)
            with pytest.raises(TransientError):
                broken.result()
        finished = finished_parts(tmp_path / "ray")
        counters = ray.call(job)
        assert finished.items() < finished_parts(tmp_path / "ray").items()
        assert counters == preprocess(preprocess_job(tmp_path / "here", corpora, tiny_settings()))
        assert digests(tmp_path / "ray/samples") == digests(tmp_path / "here/samples")

    def test_workers_reach_a_store_on_s3_with_the_users_own_credentials_file(self, tmp_path, s3, bucket, monkeypatch):
        corpus = texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(40))
        job = preprocess_job(tmp_path, [corpus], CHUNKS, train_tokenizer=True)
        job.store = Store(job.store.root, f"s3://{bucket}")
        lines = [f"{name.lower()} = {os.environ[name]}" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
        write_text(tmp_path / "user/.aws/credentials", "\n".join(["[default]", *lines]))
        monkeypatch.setenv("HOME", str(tmp_path / "user"))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SHARED_CREDENTIALS_FILE"):
            monkeypatch.delenv(name)
        with closing(RayHandle(Workspace(tmp_path), None)) as ray:
            assert ray.call(job)["documents"] == 40
        kinds = {found["Key"].partition("/")[0] for found in s3.list_objects_v2(Bucket=bucket)["Contents"]}
        assert kinds == {"minhash", "text", "tokenizer", "tokens"}

    def test_a_run_joins_a_cluster_and_judges_its_gpus(self, tmp_path, ray):
        assert ray.call(DevicesJob()) == ["cpu", 0, 0, 0]
        (gcs,) = [child for child in psutil.Process().children(recursive=True) if child.name() == "gcs_server"]
        port = min(link.laddr.port for link in gcs.net_connections() if link.status == psutil.CONN_LISTEN)
        options = [
            "--home",
            tmp_path,
            "--ray-address",
            f"127.0.0.1:{port}",
            "--mrpc",
            texts.write_mrpc(tmp_path / "mrpc"),
        ]
        options += ["--corpus", texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(40))]
        options += ["--tokenizer", texts.write_vocabulary(tmp_path)]
        joining = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(ray.workspace.ray / ".ray/auth_token"),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        refused = run("run", "--recipe", "bert-base", *options, **joining)
        assert f"needs a GPU, and the Ray cluster at 127.0.0.1:{port} has none" in refused.error
        joined = run("run", "--steps", 5, "--json", *options, **joining)
        assert set(joined.json["metrics"]["tasks"]) == {"mrpc"}
        assert not joined.started("raylet")

    def test_a_mistake_found_in_a_worker_comes_back_as_its_message(self, tmp_path, ray):
        (tmp_path / "bad.jsonl").write_text('{"text": "fine"}\n{"text"')
        with pytest.raises(UserError, match=r"^\S+bad\.jsonl, line 2: "):
            ray.call(preprocess_job(tmp_path, [tmp_path / "bad.jsonl"], CHUNKS))
