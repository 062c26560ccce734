import numpy as np
import pytest

from bert_core.scores.metrics import METRICS, measure
from corpus.labelled.task import ENTITY_F1, Example, Task
from training.evaluation import scores


def task_of(given, **fields):
    examples = [Example(["word"] * len(label) if isinstance(label, list) else "text", None, label) for label in given]
    return Task(name="toy", train=[], dev=examples, **fields)


def test_scores_and_the_floor_of_mrpc():
    assert scores.metrics_of(task_of([1, 0, 1, 1, 0]), np.array([1, 1, 0, 0, 0])) == {"accuracy": 0.4, "f1": 0.4}
    mrpc = task_of([1] * 279 + [0] * 129)
    assert scores.metrics_of(mrpc, scores.commonest_answers(mrpc)) == pytest.approx(
        {"accuracy": 0.6838, "f1": 0.8122}, abs=1e-4
    )


def test_an_entity_counts_only_whole_and_ends_with_its_sentence():
    task = task_of([[0, 1, 2, 0], [1, 2]], labels=("B-X", "I-X", "O"), metrics=ENTITY_F1)
    assert scores.metrics_of(task, np.array([0, 2, 2, 0, 1, 2])) == {"entity_f1": pytest.approx(2 / 3)}


def test_bilou_tags_make_whole_entities():
    task = task_of([[0, 1, 2, 3]], labels=("B-X", "L-X", "U-X", "O"), metrics=ENTITY_F1)
    assert scores.metrics_of(task, np.array([0, 1, 3, 3])) == {"entity_f1": pytest.approx(2 / 3)}


@pytest.mark.filterwarnings("ignore:A single label")
@pytest.mark.parametrize("seed", range(20))
def test_the_metrics_agree_with_scikit_learn_and_scipy(seed):
    theirs, statistics = pytest.importorskip("sklearn.metrics"), pytest.importorskip("scipy.stats")
    draw = np.random.default_rng(seed)
    answers, labels = (draw.random((2, 40)) < [[seed / 19], [0.6]]).astype(int)
    assert measure(METRICS["accuracy"], answers, labels) == pytest.approx(theirs.accuracy_score(labels, answers))
    assert measure(METRICS["f1"], answers, labels) == pytest.approx(theirs.f1_score(labels, answers))
    assert measure(METRICS["matthews"], answers, labels) == pytest.approx(theirs.matthews_corrcoef(labels, answers))
    answers, labels = draw.integers(0, 6, 30), draw.integers(1, 8, 30)
    assert measure(METRICS["macro_f1"], answers, labels) == pytest.approx(
        theirs.f1_score(labels, answers, average="macro")
    )
    answers = answers + labels * draw.random()
    assert measure(METRICS["pearson"], answers, labels) == pytest.approx(statistics.pearsonr(answers, labels)[0])
    assert measure(METRICS["spearman"], answers, labels) == pytest.approx(statistics.spearmanr(answers, labels)[0])


@pytest.mark.parametrize("seed", range(20))
def test_entity_f1_agrees_with_seqeval(seed):
    theirs = pytest.importorskip("seqeval.metrics")
    draw, names = (
        np.random.default_rng(seed),
        ["O", *(f"{part}-{kind}" for part in "BIES"[: 2 + seed % 3] for kind in "XY")],
    )
    labels = draw.integers(0, len(names), (12, 6))
    answers = np.where(draw.random(labels.shape) < 0.7, labels, draw.integers(0, len(names), labels.shape))
    ours = scores.metrics_of(task_of(labels.tolist(), labels=names, metrics=ENTITY_F1), answers.flatten())
    assert ours["entity_f1"] == pytest.approx(
        theirs.f1_score(*(np.array(names)[each].tolist() for each in (labels, answers)))
    )
