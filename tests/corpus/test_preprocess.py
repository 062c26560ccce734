import psutil
import pyarrow.parquet as pq
import pytest

from bert_core.errors import UserError
from bert_core.files import file_digest, files_under
from bert_core.ray_handle import Job, RayHandle
from bert_core.workspace import Workspace
from corpus import extract
from corpus.pair_tasks import same_document_task
from corpus.preprocess import preprocess
from corpus.tokenizer import load_tokenizer
from tests.support import texts
from tests.support.commands import run
from tests.support.prepared import preprocess_job, tiny_settings

CHUNKS = tiny_settings("samples.objective=mlm", "samples.length=512")


def rows(folder):
    return {tuple(row) for row in pq.read_table(folder)["input_ids"].to_pylist()}


def digests(folder):
    return {file.relative_to(folder): file_digest(file) for file in files_under(folder)}


def test_held_out_documents_stay_held_out_as_the_corpus_grows_and_only_new_files_are_read(tmp_path):
    old = texts.write_corpus(tmp_path / "old.jsonl", texts.documents(300))
    new = texts.write_corpus(tmp_path / "new.jsonl", texts.documents(300, seed=1) + texts.documents(50))
    counters = preprocess(preprocess_job(tmp_path, [old], CHUNKS, "before"))
    grown = preprocess_job(tmp_path, [new, old], CHUNKS, "after")
    old.unlink()
    preprocess(grown)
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


def test_two_documents_are_enough_and_one_is_not(tmp_path):
    two = texts.write_corpus(tmp_path / "two.jsonl", [*texts.documents(2), "\u200b"])
    counters = preprocess(preprocess_job(tmp_path, [two], CHUNKS))
    assert (counters["train_samples"], counters["heldout_samples"]) == (1, 1)
    assert counters["dropped_documents"] == {"no tokens": 1}
    one = texts.write_corpus(tmp_path / "one.jsonl", texts.documents(1))
    with pytest.raises(UserError, match="only one distinct document"):
        preprocess(preprocess_job(tmp_path, [one], CHUNKS, "one"))


def test_a_trained_tokenizer_keeps_accents_and_hangul_and_is_trained_once(tmp_path):
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", [f"{text} Việt 한국어" for text in texts.documents(50)])
    first = preprocess(preprocess_job(tmp_path, [corpus], CHUNKS, "first", train_tokenizer=True))
    preprocess(preprocess_job(tmp_path, [corpus], CHUNKS, "second", train_tokenizer=True))
    assert load_tokenizer(tmp_path / "first/tokenizer").encode("Việt 한국어").tokens == [
        "[CLS]",
        "việt",
        "한국어",
        "[SEP]",
    ]
    assert first["unknown_tokens"] == 0
    assert digests(tmp_path / "first") == digests(tmp_path / "second")


def test_the_demos_task_is_balanced_and_true(tmp_path):
    subjects = list(texts.SUBJECTS)
    documents = [
        f"The old {a} near the {b} {c} near the city. " * 3 for a in subjects for b in subjects for c in subjects
    ]
    preprocess(preprocess_job(tmp_path, [texts.write_corpus(tmp_path / "corpus.jsonl", documents)], CHUNKS))
    task = same_document_task(files_under(tmp_path / "samples/heldout-documents"), tmp_path / "samples/tokenizer")
    assert all((example.first == example.second) == example.label for example in task.train + task.dev)
    assert sum(example.label for example in task.dev) * 2 == len(task.dev)
    assert not {example.first for example in task.train} & {example.first for example in task.dev}


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    handle = RayHandle(Workspace(tmp_path_factory.mktemp("home")), None)
    yield handle
    handle.close()


class TestOnRay:
    def test_the_output_is_the_same_and_special_tokens_in_the_text_stay_text(self, tmp_path, ray):
        corpora = [
            texts.write_corpus(
                tmp_path / f"{seed}.jsonl", [f"{text} [MASK] [SEP]" for text in texts.documents(40, seed)]
            )
            for seed in range(3)
        ]
        on_ray = ray.call("corpus.preprocess:preprocess", preprocess_job(tmp_path / "ray", corpora, CHUNKS))
        assert on_ray == preprocess(preprocess_job(tmp_path / "here", corpora, CHUNKS))
        assert digests(tmp_path / "ray/samples") == digests(tmp_path / "here/samples")
        ending = tuple(texts.VOCABULARY.index(token) for token in ["[", "mask", "]", "[", "sep", "]", "[SEP]"])
        assert {row[-7:] for row in rows(tmp_path / "ray/samples/train")} == {ending}

    def test_a_run_joins_a_cluster_and_judges_its_gpus(self, tmp_path, ray):
        assert ray.call("bert_core.ray_entry:cluster_gpu_count", Job()) == 0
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
        with pytest.raises(UserError, match=r"^bad\.jsonl, line 2: "):
            ray.call("corpus.preprocess:preprocess", preprocess_job(tmp_path, [tmp_path / "bad.jsonl"], CHUNKS))
