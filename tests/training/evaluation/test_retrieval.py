import gzip
import json

import numpy as np
import pytest
import pytrec_eval

from bert_core.errors import UserError
from bert_core.results.scores import TaskScores
from bert_core.settings.options import resolve_settings
from bert_pipeline.reports.verdict import verdict_on
from corpus.labelled.own_task import read_own_task
from corpus.sources.local import list_files
from tests.support.toy_tasks import scored, write_collection, write_encoder
from training.evaluation.retrieval import bm25_search, mean_metrics, scores_by_query, vector_search
from training.prediction.predictor import Predictor


@pytest.fixture
def collection(tmp_path):
    return write_collection(tmp_path / "search")


def read(folder):
    return read_own_task(str(folder), resolve_settings())


def by_trec_eval(search, task):
    """trec_eval's reciprocal rank has no cut-off, so it is given the first ten documents alone."""
    judgments = {
        str(at): {str(number): grade for number, grade in query.label.items()} for at, query in enumerate(task.dev)
    }
    scores, found = search([query.first for query in task.dev]), {}
    for name, measure, depth in (
        ("ndcg_at_10", "ndcg_cut_10", None),
        ("recall_at_100", "recall_100", None),
        ("mrr_at_10", "recip_rank", 10),
    ):
        run = {
            str(at): {
                str(number): float(row[number]) for number in np.argsort(-row)[:depth] if np.isfinite(row[number])
            }
            for at, row in enumerate(scores)
        }
        found[name] = np.mean(
            [each[measure] for each in pytrec_eval.RelevanceEvaluator(judgments, {measure}).evaluate(run).values()]
        )
    return found


def test_the_scores_agree_with_trec_evals_with_grades_and_a_lost_document(collection, store, tmp_path, notices):
    with (collection / "qrels/test.tsv").open("a") as file:
        file.write("\nq0\tlost\t3")
    encoder, task = write_encoder(tmp_path / "encoder", store), read(collection)
    scores = TaskScores(**scored(encoder, collection, tmp_path / "scores"))
    assert scores.metrics == pytest.approx(by_trec_eval(vector_search(task, Predictor(encoder)), task))
    assert scores.gain_over_bm25.difference == pytest.approx(scores.main_score - scores.bm25["ndcg_at_10"])
    assert "better than a random order" in (verdict := verdict_on(None, {"search": scores}, {}))
    assert f"{scores.gain_over_bm25.relative_to('BM25')}." in verdict
    assert "1 of the 81 relevant documents" in " ".join(notices)


@pytest.mark.parametrize(("name", "published"), [("scifact", 0.686), ("cranfield", 0.388)])
def test_bm25_is_as_good_as_published_and_agrees_with_trec_eval(real_data, name, published):
    task = read(real_data / "retrieval" / name)
    ours = mean_metrics(scores_by_query(search := bm25_search(task.documents), task.dev))
    assert ours == pytest.approx(by_trec_eval(search, task), abs=1e-3)
    assert ours["ndcg_at_10"] == pytest.approx(published, abs=0.02)


def test_a_collection_as_users_save_it_gives_the_same_task(collection):
    clean, judgments, corpus = read(collection), collection / "qrels/test.tsv", collection / "corpus.jsonl"
    lines = [line.split() for line in judgments.read_text().splitlines()[1:]]
    judgments.write_bytes(
        "".join(f"{query} 0 {document} {grade}\r\n" for query, document, grade in lines).encode("utf-8-sig")
    )
    corpus.with_suffix(".jsonl.gz").write_bytes(gzip.compress(corpus.read_bytes()))
    corpus.unlink()
    (collection / "qrels/train.tsv").write_text("never read")
    assert read(collection) == clean


def test_dev_judgments_make_the_test_judgments_a_test_set(collection):
    (collection / "qrels/dev.tsv").write_text("q3,d3,1")
    assert (len(read(collection).dev), len(read(collection).test)) == (1, 40)


def test_the_queries_are_no_part_of_the_corpus_and_are_kept_out_of_any_other(collection):
    assert list_files(str(collection)) == list_files(str(collection.parent)) == [collection / "corpus.jsonl"]
    queries = [json.loads(line)["text"] for line in (collection / "queries.jsonl").read_text().splitlines()]
    assert read(collection).scored_texts() == queries


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("qrels/test.tsv", "q0\td0\t1\nq0\td1", "line 2: expected a query's id"),
        ("qrels/test.tsv", "other\td0\t1", "the query 'other', which the file of queries lacks"),
        ("qrels/test.tsv", "q0\t0\t1", "no relevant document that the corpus has"),
        ("corpus.jsonl", '{"text": "a"}', "line 1: each record needs the fields '_id' and 'text'"),
        ("corpus.jsonl", '{"_id": 1, "text": "a"}\n{"_id": 1, "text": "b"}', "two different texts with the id '1'"),
    ],
)
def test_a_mistake_is_named(collection, name, content, message):
    (collection / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read(collection)
