"""Made-up results, for the tests of what shows and compares them."""

from pathlib import Path

from bert_core.results.scores import RowCounts, SeedScores, TaskScores, dump_scores
from bert_core.results.training import PretrainMetrics
from bert_core.settings import STAGES
from bert_core.storage.store import Spec
from bert_pipeline.results import EvaluationResult, RunResult, StageSummary
from training.evaluation.scores import SeedResult, metrics_of, record_scores

HOSTILE = "</td><script>document.title='x'</script><img src=http://127.0.0.1:9/x> {{ 7 * 7 }} [a](b) " + "long" * 40


def curve(losses):
    return [{"step": step, "train_loss": None, "heldout_loss": loss} for step, loss in losses.items()]


def pretraining(loss=4.0, start=9.0, **changes):
    fields = {"steps": 31, "resumed_from_step": 0, "epochs": 1, "tokens": 900, "workers": 1, "device": "cpu"}
    fields |= {"heldout_loss": loss, "unigram_loss": 6, "parameters": 50, "curve": curve({0: start}), "filled_in": []}
    return PretrainMetrics(**fields | changes)


def text_counts(example):
    """Returns preprocess's counters for a corpus from which 31 documents such as `example` were dropped."""
    counts = ["tokens", "documents", "heldout_documents", "train_samples", "train_tokens", "heldout_samples"]
    fields = dict.fromkeys([*counts, "heldout_tokens", "vocabulary_size", "unknown_share", "pieces_per_word"], 1)
    drops = {"counts": {"documents: a copy": 31}, "examples": {"documents: a copy": [example]}}
    return fields | {
        "formats": {},
        "length_histogram": [1, 2],
        "tokenizer_key": "k",
        "slow_because": None,
        "drops": drops,
    }


def rte_scores(*accuracies):
    seeds = [
        SeedScores(seed=seed, accuracy=each, one_answer=False, learning_rate=1) for seed, each in enumerate(accuracies)
    ]
    gain = {"difference": 0.1, "interval": [0.05, 0.15], "verdict": "better"}
    fields = {"floor": {"accuracy": 0.5}, "gain_over_floor": gain, "gain": gain, "rows": {"train": 900, "dev": 100}}
    return {"rte": TaskScores(accuracy=sum(accuracies) / len(accuracies), seeds=seeds, **fields)}


def evaluation_output(store, task, answers, name, cut_rows=(0, 0), on_test=None, **path):
    """Scores and stores each seed's answers as real ones are. `name` must be new to the store."""

    def result(task, seed, each):
        return SeedResult(
            scores=SeedScores.of(
                metrics_of(task, each), seed=seed, one_answer=len(set(each)) == 1, learning_rate=1, **path
            ),
            answers=each.tolist(),
            confidences=[1] * len(each),
            length=512,
            cut_rows=RowCounts(train=cut_rows[0], dev=cut_rows[1]),
            test=result(task.on_test, seed, on_test) if task.test else None,
        )

    seeds = [result(task, seed, each) for seed, each in enumerate(answers)]
    spec = Spec("evaluate", 0, {"name": name})
    return store.build(spec, lambda folder: dump_scores({task.name: record_scores(task, seeds, folder)}))


def run_result(run="demo", loss=4.0, accuracy=None, **changes):
    fields = {
        "verdict": "The model learned.",
        "model": Path("/store", run, "model"),
        "report_html": Path("/runs", run, "report.html"),
        "log": Path("/logs/1.log"),
        "stages": {stage: StageSummary(path=f"s3://bucket/{stage}/{run}") for stage in STAGES},
        "training": pretraining(loss),
        "inputs": {"held-out": "h", "tokenizer": "t", "task rte": "r"},
    }
    if accuracy:
        fields["evaluation"] = EvaluationResult(tasks=rte_scores(accuracy), fine_tuned={"rte": Path("/tuned", run)})
    return RunResult(run=run, **fields | changes)
