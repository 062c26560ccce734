import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, f1_score, precision_recall_fscore_support

from bert_core.scores.metrics import METRICS
from bert_pipeline.reports import html_report
from corpus.labelled.task import ENTITY_F1, MICRO_AND_MACRO_F1, Example, Task
from training.evaluation.mistakes import break_down


def task_of(examples, labels, metrics=("accuracy",)):
    return Task(name="toy", train=[], dev=examples, labels=labels, metrics=metrics)


def test_classes_agree_with_scikit_learn_and_the_smallest_share_a_row_of_the_matrix(monkeypatch):
    random = np.random.default_rng(0)
    labels, answers, confidences = (
        random.choice(4, 200, p=[0.5, 0.3, 0.15, 0.05]),
        random.integers(4, size=200),
        random.random(200),
    )
    found = break_down(
        task_of([Example(str(n), None, int(each)) for n, each in enumerate(labels)], tuple("abcd")),
        answers,
        confidences,
    )
    ours = [[each.precision, each.recall, each.f1, each.rows] for each in found.classes]
    np.testing.assert_allclose(ours, np.transpose(precision_recall_fscore_support(labels, answers)))
    assert [int(each.text) for each in found.mistakes] == np.argsort(-confidences * (labels != answers))[:20].tolist()

    assert [counts for _, counts in html_report._confusion_matrix(found)] == confusion_matrix(labels, answers).tolist()
    monkeypatch.setattr(html_report, "MOST_CLASSES_IN_MATRIX", 2)
    merged = confusion_matrix(labels.clip(0, 2), answers.clip(0, 2)).tolist()
    assert html_report._confusion_matrix(found) == list(zip(["a", "b", "(the others)"], merged, strict=True))


def test_a_missed_label_is_paired_with_each_wrong_one_or_with_none():
    task = task_of([Example("one", None, [0, 1]), Example("two", None, [])], tuple("abc"), MICRO_AND_MACRO_F1)
    found = break_down(task, np.array([[1, 0, 1], [0, 1, 0]]), np.array([[0.99, 0.6, 0.7], [0.5, 0.8, 0.9]]))
    assert {(each.label, each.answer) for each in found.confusions} == {("a", "a"), ("b", "c"), (None, "b")}
    assert [tuple(each.model_dump().values()) for each in found.mistakes] == [
        ("two", "", "b", 0.8),
        ("one", "a, b", "a, c", 0.7),
    ]


def test_entities_are_confused_only_where_they_have_the_same_words():
    task = task_of(
        [Example(["Ada", "King", "in", "Oslo"], None, [1, 2, 0, 3])], ("O", "B-PER", "I-PER", "B-LOC"), ENTITY_F1
    )
    found = break_down(task, np.array([1, 0, 0, 1]), np.ones(4))
    assert {(each.label, each.answer) for each in found.confusions} == {("PER", None), (None, "PER"), ("LOC", "PER")}
    assert (found.mistakes[0].label, found.mistakes[0].answer) == (
        "Ada King (PER), Oslo (LOC)",
        "Ada (PER), Oslo (PER)",
    )


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_f1_of_several_labels_agrees_with_scikit_learn_under_any_weights(average):
    random = np.random.default_rng(0)
    answers, labels, weights = *random.integers(2, size=(2, 90, 5), dtype=np.int8), random.integers(4, size=(3, 90))
    theirs = [f1_score(labels, answers, average=average, sample_weight=own) for own in weights]
    assert METRICS[f"{average}_f1"](answers, labels, weights) == pytest.approx(theirs)
