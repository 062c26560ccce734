import json
import tarfile
from pathlib import Path

import pytest

from bert_core.errors import UserError
from bert_core.results.data import BalanceCounts, DownloadCounts, parse_samples
from bert_core.results.scores import dump_scores, parse_scores
from bert_core.results.training import LoaderTiming, parse_training
from bert_pipeline.reports.closing_lines import closing_lines
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.results import RunResult, StageSummary, SweepResult, SweepRow
from tests.support.results import run_result

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def released():
    """Returns the manifests and the results that earlier releases stored, by their paths."""
    files = {str(file): file.read_bytes() for file in FIXTURES.glob("version-1/**/*.json")}
    with tarfile.open(FIXTURES / "release-1/workspace.tar.xz") as tar:
        files |= {each.name: tar.extractfile(each).read() for each in tar if each.name.endswith(".json")}
    return {path: json.loads(data) for path, data in files.items() if path.endswith(("manifest.json", "results.json"))}


@pytest.mark.parametrize(
    ("kind", "read_and_write"),
    [
        ("download", lambda counters: DownloadCounts.model_validate(counters).model_dump()),
        ("preprocess", lambda counters: parse_samples(counters).model_dump()),
        ("balance", lambda counters: BalanceCounts.model_validate(counters).model_dump()),
        ("train", lambda counters: parse_training(counters).model_dump()),
        ("evaluate", lambda counters: dump_scores(parse_scores(counters))),
    ],
)
def test_released_counters_are_written_back_as_they_were(released, kind, read_and_write):
    stored = [each["counters"] for path, each in released.items() if "manifest" in path and each["kind"] == kind]
    assert stored
    assert json.dumps(list(map(read_and_write, stored)), sort_keys=True) == json.dumps(stored, sort_keys=True)


def test_released_results_are_written_back_as_they_were(released):
    stored = [each for path, each in released.items() if path.endswith("/results.json") and "/runs/" in path]
    assert len(stored) == 3
    for fields in [*stored, stored[0] | {"data": {}, "train": {}}]:
        assert SavedResults.model_validate(fields).model_dump(mode="json") == fields


def test_damaged_results_count_as_missing_and_those_of_a_later_release_are_refused(tmp_path):
    for text in ("{", "[]", '{"format_version": 1}'):
        (tmp_path / "results.json").write_text(text)
        assert SavedResults.find(tmp_path) is None
    (tmp_path / "results.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="Upgrade"):
        SavedResults.find(tmp_path)


def test_a_runs_json_has_the_released_shape(released):
    printed = [each for each in released["./results.json"].values() if each["status"] == "completed"]
    assert any("nightly" in each for each in printed)
    for fields in printed:
        training = dict(fields["metrics"])
        evaluation = {name: training.pop(name) for name in ("tasks", "baselines", "fine_tuned")}
        added_since = {"card": None} | ({"nightly": fields["nightly"] | {"notes": []}} if "nightly" in fields else {})
        assert RunResult(**fields, training=training, evaluation=evaluation).as_json() == fields | added_since


def test_a_name_and_the_loaders_timing_are_in_the_json_if_there_are_any():
    timing = dict.fromkeys(LoaderTiming.model_fields, 1)
    fields = run_result(name="mine", training=None, loader=timing).as_json()
    assert (fields["name"], fields["metrics"]) == ("mine", {"tasks": {}, "loader": timing})


def sweep_of(*results):
    rows = [SweepRow(settings={"train.seed": seed}, result=each) for seed, each in enumerate(results, 1)]
    return SweepResult.ranked([SweepRow(settings={"train.seed": 0}, error="It\ndiverged."), *rows])


@pytest.mark.parametrize(
    ("changed_inputs", "ranked_by", "order"),
    [
        ([], "rte accuracy", [2, 3, 1, 0]),
        (["tokenizer", "held-out"], "rte accuracy", [2, 3, 1, 0]),
        (["task rte"], "held-out loss", [3, 1, 2, 0]),
        (["task rte", "tokenizer"], None, [1, 2, 3, 0]),
        (["task rte", "held-out"], None, [1, 2, 3, 0]),
    ],
)
def test_a_sweep_is_ranked_by_a_measure_that_was_taken_on_the_same_data(changed_inputs, ranked_by, order):
    inputs = run_result().inputs | dict.fromkeys(changed_inputs, "other")
    sweep = sweep_of(run_result("a", 4, 0.6), run_result("b", 5, 0.8), run_result("c", 3, 0.8, inputs=inputs))
    assert (sweep.ranked_by, [row.settings["train.seed"] for row in sweep.rows]) == (ranked_by, order)
    assert sweep.best == (sweep.rows[0].result if ranked_by else None)


def test_a_sweep_with_no_model_is_not_ranked():
    assert sweep_of(run_result(training=None), run_result(training=None)).ranked_by is None
    assert closing_lines(sweep_of()) == ["Every run of the sweep failed.", "train.seed: 0; Error: It diverged."]


def test_a_sweeps_json_holds_each_runs_own():
    assert sweep_of(run_result()).as_json() == {
        "ranked_by": "held-out loss",
        "rows": [
            {"settings": {"train.seed": 1}, "result": run_result().as_json(), "error": None},
            {"settings": {"train.seed": 0}, "result": None, "error": "It\ndiverged."},
        ],
    }


def test_a_log_ends_with_the_verdict_and_the_paths():
    result = run_result(accuracy=0.75)
    assert closing_lines(result) == [
        "Verdict: The model learned.",
        "Model: /store/demo/model",
        "Fine-tuned on rte: /tuned/demo",
        "Report: /runs/demo/report.html",
        "Backup: s3://bucket/backup/demo",
    ]
    assert closing_lines(result.evaluation) == [
        f"Verdict: {result.evaluation.verdict}",
        "Scores on rte: accuracy 0.750",
        "Fine-tuned on rte: /tuned/demo",
    ]
    assert closing_lines(sweep_of(result)) == [
        "The runs are ranked by rte accuracy, with the best first.",
        "Rank: 1; train.seed: 1; rte accuracy: 0.750; Held-out loss: 4.000; Run: demo",
        "train.seed: 0; Error: It diverged.",
        *closing_lines(result),
    ]


def test_the_log_of_a_night_with_nothing_new_ends_with_its_outcome():
    night = {"name": "demo", "outcome": "unchanged", "latest_run": None, "latest": None}
    result = RunResult(run="demo", log="1.log", stages={"backup": StageSummary(skipped=True)}, nightly=night)
    assert closing_lines(result) == ["Nightly: unchanged"]
