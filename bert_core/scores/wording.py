"""What a task's scores say, for all that show or compare them."""

from statistics import stdev
from typing import Literal, TypedDict

from bert_core.storage.manifest import Counters

METRIC_NAMES = {
    "f1": "F1",
    "macro_f1": "macro F1",
    "entity_f1": "entity F1",
    "matthews": "Matthews",
    "pearson": "Pearson",
    "spearman": "Spearman",
}


class Gain(TypedDict):
    """One model's score less another's. The verdict is `unclear` if the 95% interval includes 0."""

    difference: float
    interval: list[float]
    verdict: Literal["better", "worse", "unclear"]


def main_metric(scores: Counters) -> str:
    """Returns the metric that verdicts on this task go by, which is its first."""
    return str(next(iter(scores["floor"])))


def main_metric_name(scores: Counters) -> str:
    return metrics_of(scores)[main_metric(scores)]


def gain_in_a_line(gain: Gain) -> str:
    low, high = gain["interval"]
    return f"{gain['difference']:+.3f}, 95% interval {low:+.3f} to {high:+.3f}"


def judged(gain: Gain | None) -> str:
    """Returns the verdict with its figures. Scores that were stored without each row's answers have none."""
    return f"{gain['verdict']} ({gain_in_a_line(gain)})" if gain else "not tested"


def standing(gain: Gain, other: str) -> str:
    """Returns a phrase such as "better than the floor (+0.021, 95% interval +0.008 to +0.034)"."""
    relation = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
    return f"{relation[gain['verdict']]} {other} ({gain_in_a_line(gain)})"


def metrics_of(scores: Counters) -> dict[str, str]:
    """Returns a task's metrics, each with its name for readers."""
    return {metric: METRIC_NAMES.get(metric, metric) for metric in scores["floor"]}


def spread(scores: Counters, metric: str) -> float | None:
    return stdev(seed[metric] for seed in scores["seeds"]) if len(scores["seeds"]) > 1 else None


def shown(scores: Counters, metric: str) -> str:
    deviation = spread(scores, metric)
    return f"{scores[metric]:.3f}" + ("" if deviation is None else f" ± {deviation:.3f}")


def in_a_line(scores: Counters) -> str:
    return ", ".join(f"{name} {shown(scores, metric)}" for metric, name in metrics_of(scores).items())


def figures_in_a_line(figures: dict[str, float]) -> str:
    """Lists metrics that have no spread, such as a floor's."""
    return ", ".join(f"{METRIC_NAMES.get(metric, metric)} {figure:.3f}" for metric, figure in figures.items())


def seeds_with_one_answer(scores: Counters) -> int:
    return sum(seed["one_answer"] for seed in scores["seeds"])


def one_answer_warning(task: str, scores: Counters) -> str | None:
    if not (stuck := seeds_with_one_answer(scores)):
        return None
    return (
        f"With {stuck} of {len(scores['seeds'])} seeds the model gave one answer to every row of {task}: "
        "it did not learn the task, and those scores are the floor at best."
    )


def caveats(task: str, scores: Counters) -> list[str]:
    """Returns a sentence for each thing that bears on a task's scores, to be shown wherever they are."""
    sentences, rows = [one_answer_warning(task, scores)], scores.get("rows", {})
    if shared := rows.get("dev_in_train"):
        sentences.append(
            f"{shared:,} of the {rows['dev']:,} dev rows are training rows too, which flatters the scores."
        )
    if dropped := rows.get("dropped_from_train"):
        sentences.append(f"{dropped:,} training rows were left out, because they are dev rows too.")
    if any((cut := scores.get("cut_rows", {})).values()):
        sentences.append(
            f"{cut['train']:,} training and {cut['dev']:,} dev rows were cut at {scores['length']:,} tokens."
        )
    if "gain_over_floor" in scores and len(scores["seeds"]) == 1:
        sentences.append("One seed cannot show how much seeds differ, so the intervals may be too narrow.")
    return list(filter(None, sentences))
