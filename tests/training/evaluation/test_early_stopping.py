"""With no epochs given, fine-tuning chooses its length and its rate on rows that it carves from the training rows."""

import copy
import random
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

from bert_core import pause
from bert_core.errors import Diverged, Paused
from bert_core.results.scores import TaskScores
from bert_core.settings import EvaluateSettings
from corpus.labelled.task import Example, Task
from corpus.tokenizer.importing import import_tokenizer
from tests.support import texts
from tests.support.prepared import digests, tiny_settings
from tests.support.training import after_each_step
from training.evaluation import finetune, fitting
from training.evaluation.bag_of_words import BagOfWords
from training.evaluation.fitting import Schedule, class_weights, clear_winner, with_validation_rows
from training.export.huggingface import export
from training.jobs import EvaluateJob, Start
from training.model.build import pretraining_model
from training.model.seen_words import SeenWords
from training.objectives import early_stopping
from training.optim.weight_average import WeightAverage


def toy_task(rows=400):
    """A row's class shows in a word that it has three times."""
    draw, subjects = random.Random(0), list(texts.SUBJECTS)

    def example(label):
        words = [subjects[label]] * 3 + draw.choices(sorted(set(texts.WORDS) - set(subjects)), k=5)
        return Example(" ".join(draw.sample(words, len(words))), None, label)

    train, dev, test = ([example(row % 2) for row in range(count)] for count in (rows, 40, 30))
    return Task(name="toy", train=train, dev=dev, test=test, metrics=("accuracy", "macro_f1"))


@pytest.fixture
def job(store, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "PATIENCE_STEPS", 1)
    monkeypatch.setattr(fitting, "CHEAP_FLOPS", 0)
    tokenizer = import_tokenizer(store, str(texts.write_vocabulary(tmp_path))).folder
    export(pretraining_model(tiny_settings("model.init_std=0.1"), tokenizer, Start()), tokenizer, tmp_path / "model")
    settings = EvaluateSettings(seeds=1, keep_model=True)
    return EvaluateJob(settings=settings, model=tmp_path / "model", tasks=[toy_task()], folder=tmp_path / "out")


def scores_of(job, **changes):
    return TaskScores(**job.model_copy(update=changes).run()["toy"])


def test_it_stops_once_nothing_improves_and_the_kept_model_is_the_scored_one(job):
    scores = scores_of(job)
    (seed,) = scores.seeds
    assert (scores.main_score, scores.test.main_score, seed.validation_rows) == (1, 1, 40)
    assert seed.best_epoch <= seed.epochs < Schedule.of(360, 32).most_epochs
    assert f"40 training rows were set aside, and chose epoch {seed.best_epoch}" in scores.caveats("toy")[-1]
    task, kept = job.tasks[0], transformers.pipeline("text-classification", str(job.folder / "models/toy"))
    assert [each["label"] for each in kept([row.first for row in task.test])] == [
        task.labels[row.label] for row in task.test
    ]


def test_the_best_epoch_is_kept_though_later_ones_are_worse(job, monkeypatch):
    def run(name, *scores):
        validation = iter(scores)
        monkeypatch.setattr(early_stopping, "metrics_of", lambda *_: {"accuracy": next(validation)})
        monkeypatch.setattr(early_stopping.EarlyStopping, "has_converged", lambda _, s: len(s.curve) == len(scores))
        seed = scores_of(job, folder=job.folder / name, settings=settings).seeds[0]
        return seed.best_epoch, digests(job.folder / name / "models")

    settings = job.settings.model_copy(update={"learning_rate": 3e-3})
    assert run("longer", 0.5, 0.9, 0.6, 0.7) == run("shorter", 0.5, 0.9) != run("rising", 0.5, 0.6, 0.7, 0.9)


def test_neither_dev_nor_test_labels_choose_anything(job):
    task = job.tasks[0]
    flipped = {name: [row._replace(label=1 - row.label) for row in getattr(task, name)] for name in ("dev", "test")}
    scores_of(job)
    assert scores_of(job, tasks=[task.model_copy(update=flipped)], folder=job.folder.with_name("b")).main_score == 0
    assert digests(job.folder / "models") == digests(job.folder.with_name("b") / "models")


def test_a_pause_keeps_the_average_and_the_best_weights(job):
    scores_of(job, folder=job.folder.with_name("unbroken"))
    with pause.scope() as request, after_each_step(lambda step: step == 30 and request.set()), pytest.raises(Paused):
        job.run()
    steps = []
    with after_each_step(steps.append):
        job.run()
    assert (steps[0], digests(job.folder)) == (31, digests(job.folder.with_name("unbroken")))


def test_given_epochs_train_on_all_rows_and_are_not_cut_short(job):
    steps = []
    with after_each_step(steps.append):
        scores = scores_of(job, settings=EvaluateSettings(seeds=1, epochs=2, batch_size=40, learning_rate=0.02))
    assert (len(steps), scores.seeds[0].learning_rate, scores.seeds[0].best_epoch) == (20, 0.02, None)


def test_a_seed_that_diverges_is_trained_again_unless_the_rate_is_the_users(job, monkeypatch):
    def rate(width, rates=iter([1e30, 9e-4])):  # noqa: B008
        return next(rates)

    monkeypatch.setattr(finetune, "fine_tuning_rate", rate)
    scores = scores_of(job)
    assert (scores.main_score, scores.seeds[0].learning_rate) == (1, pytest.approx(3e-4))
    assert "Seed 0 diverged or learned nothing, and was trained again at a lower rate." in scores.caveats("toy")
    with pytest.raises(Diverged):
        scores_of(job, settings=EvaluateSettings(seeds=1, learning_rate=1e30), folder=job.folder.with_name("b"))


def test_where_it_is_cheap_a_clearly_better_rate_is_found_and_used_for_every_seed(job, monkeypatch):
    monkeypatch.setattr(fitting, "CHEAP_FLOPS", 1e12)
    monkeypatch.setattr(fitting, "MOST_EPOCHS_OF_SMALL_TASK", 4)
    monkeypatch.setattr(finetune, "fine_tuning_rate", lambda width: 1e-7)
    monkeypatch.setattr(finetune, "RATE_STEP", 1e4)
    scores = scores_of(job, settings=EvaluateSettings(seeds=2))
    assert [seed.learning_rate for seed in scores.seeds] == pytest.approx([1e-3, 1e-3])


def test_a_lead_within_the_noise_does_not_change_the_rate():
    assert [clear_winner([0.7, score, 0.1], 100) for score in (0.74, 0.76)] == [0, 1]


def test_validation_rows_spare_rare_classes_and_share_no_text_with_training():
    rows = [Example(f"text {row}", None, 0 if row < 300 else 1 if row < 400 else 2) for row in range(405)]
    task = Task(name="toy", train=rows + [row._replace(first=row.first.upper()) for row in rows], dev=[], test=rows)
    carved = with_validation_rows(task, seed=0)
    assert (Counter(row.label for row in carved.dev), len(carved.train), carved.test) == ({0: 60, 1: 20}, 730, [])
    assert not {row.first.lower() for row in carved.dev} & {row.first.lower() for row in carved.train}
    assert set(with_validation_rows(task.model_copy(update={"train": task.train[::-1]}), 0).dev) == set(carved.dev)
    assert with_validation_rows(task, seed=1).dev != carved.dev
    assert with_validation_rows(task.model_copy(update={"train": rows[:200]}), seed=0).dev == []


def test_many_small_classes_give_validation_rows_together():
    task = Task(name="toy", train=[Example(f"text {row}", None, row % 150) for row in range(1350)], dev=[])
    carved = with_validation_rows(task, seed=0)
    assert (len(carved.dev), len({row.label for row in carved.train})) == (135, 150)


def test_the_search_outlasts_rates_that_diverge(job, monkeypatch):
    monkeypatch.setattr(fitting, "CHEAP_FLOPS", 1e12)
    monkeypatch.setattr(finetune, "fine_tuning_rate", lambda width: 1e12)
    monkeypatch.setattr(finetune, "RATE_STEP", 1e15)
    (seed,) = scores_of(job).seeds
    assert (seed.learning_rate, seed.was_restarted) == (pytest.approx(1e-3), False)


def test_a_task_too_small_to_validate_on_runs_all_its_epochs(job):
    scores = scores_of(job, tasks=[toy_task(rows=20)])
    assert (scores.seeds[0].best_epoch, scores.seeds[0].validation_rows) == (40, None)
    assert "too few to validate on" in scores.method


def test_a_rare_class_weighs_more_and_the_mean_row_weighs_one():
    task = Task(name="toy", train=[Example("a", None, int(row >= 90)) for row in range(100)], dev=[])
    weights = class_weights(task)
    assert (weights[1] > 2.9 * weights[0], weights @ [90, 10]) == (True, pytest.approx(100))


def test_the_average_follows_the_recent_weights_and_gives_the_model_its_own_back():
    weight = torch.nn.Parameter(torch.zeros(1))
    average = WeightAverage(optimizer := torch.optim.SGD([weight], lr=1, momentum=1e-9))
    for step in range(1, 91):
        weight.grad = -torch.ones(1)
        optimizer.step()
        average.update(step)
    with average.in_model():
        assert 78 < weight.item() < 84
    assert weight.item() == 90


@pytest.mark.parametrize("words", [("good", "bad"), ("很好的电影", "很差的电影"), ("अच्छा", "अच्छी")])
def test_the_bag_of_words_reads_any_script(words):
    rows = [Example(f"{row}, {words[row % 2]}", None, row % 2) for row in range(60)]
    answers = BagOfWords(Task(name="toy", train=rows[:40], dev=[])).answers(rows[40:])
    assert answers.tolist() == [0, 1] * 10


def test_the_bag_of_words_sees_that_a_pair_shares_words():
    draw, words = np.random.default_rng(0), [f"w{number}" for number in range(50)]
    firsts, others = ([" ".join(draw.choice(words, 6)) for _ in range(200)] for _ in range(2))
    rows = [Example(first, first if row % 2 else others[row], row % 2) for row, first in enumerate(firsts)]
    assert BagOfWords(Task(name="toy", train=rows[:160], dev=[])).answers(rows[160:]).tolist() == [0, 1] * 20


def test_training_only_the_seen_words_gives_what_training_all_would():
    words, ids = torch.nn.Embedding(9, 4), torch.tensor([[7, 2, 7]])
    seen = SeenWords(copy.deepcopy(words), torch.tensor([2, 7]))
    for module in (words, seen):
        module(ids).sin().sum().backward()
        torch.optim.SGD(module.parameters(), lr=0.5).step()
    torch.testing.assert_close(seen.merged().weight, words.weight)
    torch.testing.assert_close(seen(torch.arange(9)), words.weight)
