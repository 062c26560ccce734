"""Says in one sentence whether a model is any good, and in another what to try if it is not."""

from itertools import islice

from bert_core.hub import is_path
from bert_core.results.scores import Gain, ScoresByTask, TaskScores
from bert_core.results.training import PretrainMetrics
from bert_core.settings import name_of_model
from bert_core.settings.after_training import START

EQUAL_LOSSES = 0.02
"""Two held-out losses that differ by less than this count as the same."""


def verdict_on(pretraining: PretrainMetrics | None, tasks: ScoresByTask, baselines: dict[str, ScoresByTask]) -> str:
    """Leads with the tasks' scores, since the tasks are what the model is for. Advice follows if there is no gain."""
    clauses = [_task_clause(task, scores, baselines) for task, scores in tasks.items()]
    if pretraining:
        clauses.append(_loss_clause(pretraining, has_tasks=bool(tasks)))
    sentence = "; ".join(clauses)
    advice = (_what_to_try(task, scores, baselines) for task, scores in tasks.items())
    return " ".join([f"{sentence[:1].upper()}{sentence[1:]}.", *islice(filter(None, advice), 1)])


def public_name(model: str) -> str:
    """Returns a model's name without the user's folders, since a card is meant to be published."""
    if model == START:
        return "the model it started from"
    return name_of_model(model) if is_path(model) else model


def _task_clause(task: str, scores: TaskScores, baselines: dict[str, ScoresByTask]) -> str:
    theirs = {name: by_task[task] for name, by_task in baselines.items()}
    clauses = [f"on the task {task}, {_dev_clause(scores, theirs)}"]
    if scores.test:
        clauses.append(_test_clause(scores, scores.test, theirs))
    for name, baseline in theirs.items():
        if failed := baseline.seeds_that_learned_nothing:
            clauses.append(f"{public_name(name)} did not learn the task with {failed} of {len(baseline.seeds)} seeds")
    return "; ".join(clauses)


def _dev_clause(scores: TaskScores, baselines: dict[str, TaskScores]) -> str:
    clause = f"{scores.main_metric_name} is {scores.main_score:.3f}{' on the dev set' if scores.test else ''}"
    if scores.has_one_answer:
        return f"{clause}: the model gives one answer to every row, so it has not learned the task"
    if scores.seeds_with_one_answer:
        clause += f", with one answer to every row from {scores.seeds_with_one_answer} of {len(scores.seeds)} seeds"
    if not scores.gain_over_floor:
        return f"{clause}, and the majority floor's is {scores.floor[scores.main_metric]:.3f}"
    return f"{clause}: {_listed(_gains(scores, baselines))}"


def _test_clause(dev: TaskScores, test: TaskScores, baselines: dict[str, TaskScores]) -> str:
    """Repeats only the comparisons that end differently on the test set."""
    on_dev = {(name, gain.verdict) for name, gain in _gains(dev, baselines)}
    on_test = _gains(test, {name: scores.splits["test"] for name, scores in baselines.items()})
    changed = [(name, gain) for name, gain in on_test if (name, gain.verdict) not in on_dev]
    clause = f"on the test set it is {test.main_score:.3f}"
    return f"{clause}, and there it is {_listed(changed)}" if changed else f"{clause}, with the same verdicts"


def _gains(scores: TaskScores, baselines: dict[str, TaskScores]) -> list[tuple[str, Gain]]:
    """Returns each rival's name with the gain over it. Two baselines may have the same public name."""
    gains = [("the majority floor", scores.gain_over_floor), ("a bag of words", scores.gain_over_bag_of_words)]
    if scores.bm25:
        gains = [(each.name, each.gain) for each in scores.references]
    gains += [(public_name(name), theirs.gain) for name, theirs in baselines.items()]
    return [(name, gain) for name, gain in gains if gain]


def _listed(gains: list[tuple[str, Gain]]) -> str:
    *earlier, last = (gain.relative_to(name) for name, gain in gains)
    return f"{', '.join(earlier)} and {last}" if earlier else last


def _what_to_try(task: str, scores: TaskScores, baselines: dict[str, ScoresByTask]) -> str | None:
    """Answers the most basic comparison that the model did not win."""
    if scores.gain_over_bm25:
        return _what_to_try_in_search(scores.gain_over_bm25, [theirs[task].gain for theirs in baselines.values()])
    if scores.gain_over_floor and scores.gain_over_floor.verdict != "better":
        longer = "" if scores.method else "fine-tune for more epochs, "
        return f"Next, {longer}label more rows, or start from a larger public model."
    for name, theirs in baselines.items():
        verdict = gain.verdict if (gain := theirs[task].gain) else None
        if verdict == "unclear":
            return "Next, train on more text like the task's, or add dev rows and seeds, so that a small gain can show."
        if verdict == "worse" and name == START:
            return "Next, lower train.learning_rate, or choose text that is closer to the task's."
        if verdict == "worse":
            return f"Next, adapt {public_name(name)} to your text, with --recipe adapt."
    if scores.gain_over_bag_of_words and scores.gain_over_bag_of_words.verdict != "better":
        return "Next, try a larger model, or adapt this one to text like the task's. A bag of words may be enough."
    return None


def _what_to_try_in_search(over_bm25: Gain, over_baselines: list[Gain | None]) -> str | None:
    if all(gain.verdict == "better" for gain in filter(None, [over_bm25, *over_baselines])):
        return None
    return "Next, train on pairs of your own queries and passages with --recipe embed, or try a larger embedder."


def _loss_clause(metrics: PretrainMetrics, *, has_tasks: bool) -> str:
    if not metrics.is_loss_telling:
        return "too few passages are held out to judge the model by its loss"
    loss = metrics.heldout_loss
    beside_floor = f"held-out loss is {loss:.2f}, and {metrics.guessing.name}'s {metrics.guessing.loss:.2f}"
    # A falling loss says nothing about a task, so beside a task's score it is given without praise.
    opening = "the" if has_tasks else "the model learned: its"
    if metrics.exported == "start":
        return f"training did not help, so the starting model was exported, with its held-out loss of {loss:.2f}"
    if loss >= metrics.guessing.loss:
        subject = "the language model" if has_tasks and not metrics.is_of_embedder else "the model"
        return f"{subject} has not learned: its {beside_floor}"
    if not metrics.at_start:
        return f"{opening} {beside_floor}"
    start = metrics.at_start.heldout_loss
    if abs(loss - start) < EQUAL_LOSSES:
        return f"training changed little: the held-out loss stayed near {start:.2f}"
    if loss > start:
        return f"training did not help: the held-out loss went from {start:.2f} to {loss:.2f}"
    return f"{opening} held-out loss fell from {start:.2f} to {loss:.2f}"
