import csv
import datetime
import json
import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from scipy.stats import pearsonr
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from bert_core.errors import UserError
from bert_core.events import Progress, listening
from bert_core.scores.breakdown import Breakdown
from bert_core.storage.store import Store
from bert_pipeline.predictions import predict
from tests.support.commands import run
from tests.support.tables import table
from tests.support.toy_tasks import WORDS, scored, write_encoder, write_records, write_task


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Returns the kept model, the dev file and the reported scores for a kind of task, and trains each kind once."""
    root, found = tmp_path_factory.mktemp("tuned"), {}
    encoder = write_encoder(root / "encoder", Store(root / "store"))

    def tuned(kind):
        if kind not in found:
            defaults = {"epochs": None} if kind == "labels" else {}
            scores = scored(encoder, write_task(root / kind, kind), root / f"{kind}-scores", **defaults)
            found[kind] = root / f"{kind}-scores/models" / kind, root / kind / "dev.jsonl", scores
        return found[kind]

    return tuned


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_PIPELINE_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize("kind", ["classes", "pairs"])
def test_classes_on_the_dev_set_give_the_reported_score_and_breakdown(tuned, notices, kind):
    model, dev, scores = tuned(kind)
    rows = list(predict(model, dev))
    wrong = sorted((row for row in rows if row["label"] != row["input_label"]), key=lambda row: -row["score"])
    assert 1 - len(wrong) / len(rows) == pytest.approx(scores["accuracy"])
    assert {row["label"] for row in rows} == {"Plain", "FRUIT"}
    assert f"{scores['cut_rows']['dev']} rows were cut at 64 tokens" in " ".join(notices)

    breakdown = Breakdown.model_validate_json((model.parents[1] / f"breakdowns/{kind}.json").read_bytes())
    assert [each.confidence for each in breakdown.mistakes] == pytest.approx(
        [row["score"] for row in wrong[:20]], abs=1e-3
    )
    assert sum(each.count for each in breakdown.confusions if each.label != each.answer) == len(wrong)
    assert np.mean([each.f1 for each in breakdown.classes]) == pytest.approx(scores["macro_f1"])


def test_several_labels_give_the_reported_scores_here_and_in_transformers(tuned):
    model, dev, scores = tuned("labels")
    rows, binary = list(predict(model, dev)), MultiLabelBinarizer(classes=["Apple", "Pear", "Plum"]).fit_transform
    wanted, found = (binary([row[name] for row in rows]) for name in ("input_labels", "labels"))
    for average in ("micro", "macro"):
        assert f1_score(wanted, found, average=average) == pytest.approx(scores[f"{average}_f1"])
    assert (scores["gain_over_floor"]["verdict"], scores["bag_of_words"]["micro_f1"] > 0.9) == ("better", True)
    theirs = transformers.pipeline("text-classification", model, top_k=None, truncation=True)(
        [row["text"] for row in rows]
    )
    assert [[each["label"] for each in own if each["score"] > 0.5] for own in theirs] == [row["labels"] for row in rows]


def test_a_score_comes_in_the_tasks_units(tuned):
    model, dev, scores = tuned("score")
    wanted, found = zip(*((row["input_score"], row["score"]) for row in predict(model, dev)), strict=True)
    assert pearsonr(wanted, found).statistic == pytest.approx(scores["pearson"], abs=1e-4)
    assert np.mean(found) == pytest.approx(np.mean(wanted), abs=10)


def test_entities_on_the_dev_set_give_the_reported_score(tuned):
    model, dev, scores = tuned("tags")
    wanted, found = set(), set()
    for number, row in enumerate(predict(model, dev)):
        starts = np.cumsum([0, *(len(word) + 1 for word in row["tokens"])])
        wanted |= {(number, start) for start, tag in zip(starts, row["ner_tags"], strict=False) if tag != "O"}
        found |= {(number, entity["start"]) for entity in row["entities"]}
    assert 2 * len(wanted & found) / (len(wanted) + len(found)) == pytest.approx(scores["entity_f1"])
    assert scores["entity_f1"] > 0.8


def test_entities_have_offsets_in_the_text_as_it_is_given_however_long(tuned, tmp_path):
    text = "  \U0001f600 pear\n\tOslo. " + "apple plum " * 200 + "LIMA\u00a0pear"
    (row,) = predict(tuned("tags")[0], write_records(tmp_path / "a.jsonl", [{"text": text}]))
    assert [(each["label"], text[each["start"] : each["end"]]) for each in row["entities"]] == [
        ("City", "Oslo"),
        ("City", "LIMA"),
    ]


TEXTS = ["apple pear bada", "", 'oslo, "lima" bebo', "apple apple plum"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", table([["Review"], *([text] for text in TEXTS)], encoding="utf-8-sig")),
        ("a.csv", table([["id", "text"], *enumerate(TEXTS)], ";", "utf-16")),
        ("a.csv", table([["text", "who"], *([text, text[:1]] for text in TEXTS)])),
        ("a.csv", b"text\r\n" + "\r\n".join(TEXTS).replace('oslo, "lima" bebo', '"oslo, ""lima"" bebo"').encode()),
        ("a.json", json.dumps(TEXTS).encode()),
        ("a.jsonl", "\n".join(json.dumps({"body": text} if text else {}) for text in TEXTS).encode()),
        ("a.txt", "\r\n".join(TEXTS).encode()),
    ],
    ids=["one column", "saved", "empty row", "empty line", "array", "lines", "text"],
)
def test_each_row_of_any_format_gets_one_row_and_an_empty_one_gets_no_label(tuned, tmp_path, notices, name, content):
    model, clean = tuned("classes")[0], write_records(tmp_path / "clean.jsonl", [{"text": text} for text in TEXTS])
    (tmp_path / name).write_bytes(content)
    scores = [row["score"] for row in predict(model, tmp_path / name)]
    assert scores == [row["score"] for row in predict(model, clean)]
    assert ([score is None for score in scores], "1 rows have no text" in " ".join(notices)) == ([0, 1, 0, 0], True)


def test_a_spreadsheets_mark_comes_back_and_a_guessed_encoding_names_the_flag(tuned, tmp_path, notices):
    (source := tmp_path / "a.csv").write_bytes(table([["text"], ["café"]], encoding="utf-8-sig"))
    predict(tuned("classes")[0], source, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith("text,label,score\r\ncafé,".encode("utf-8-sig"))
    source.write_bytes(table([["text"], *[["これは日本語の文章です。"]] * 9], encoding="shift_jis"))
    assert next(iter(predict(tuned("classes")[0], source)))["text"] == "これは日本語の文章です。"
    assert "a.csv was read as cp932; --encoding names another." in " ".join(notices)
    assert next(iter(predict(tuned("classes")[0], source, encoding="shift_jis")))["text"] == "これは日本語の文章です。"


def test_a_model_that_has_learned_noise_by_heart_is_not_sure_of_its_answers(store, tmp_path):
    draw = random.Random(0)
    records = [{"text": " ".join(draw.choices(WORDS, k=6)), "label": draw.choice("ab")} for _ in range(500)]
    task = write_records(tmp_path / "noise.jsonl", records)
    scored(write_encoder(tmp_path / "encoder", store), task, tmp_path / "scores", epochs=None)
    assert np.mean([row["score"] for row in predict(tmp_path / "scores/models/noise", task)]) < 0.7


def test_lines_of_text_with_a_comma_each_are_no_table(tuned, tmp_path):
    (tmp_path / "a.txt").write_text(
        "\n".join(lines := ["Great apple,fast", "Bad pear,slow", "Fine plum,late", "Old fig,soon"])
    )
    assert [row["text"] for row in predict(tuned("classes")[0], tmp_path / "a.txt")] == lines


def test_the_column_that_the_model_was_trained_on_is_read_and_stripped_as_it_was_then(store, tmp_path, monkeypatch):
    records = [{"Message": f"apple number {n}", "label": n % 2} for n in range(60)]
    scored(
        write_encoder(tmp_path / "encoder", store),
        write_records(tmp_path / "a.jsonl", records),
        tmp_path / "scores",
        epochs=1,
    )
    new = write_records(
        tmp_path / "new.jsonl", [{"message": " pear \n", "agent_notes": "A far longer note than that."}]
    )
    predictions, given = predict(tmp_path / "scores/models/a", new), []
    monkeypatch.setattr(predictions.predictor, "predict", lambda rows: given.extend(rows) or [{}])
    assert (next(iter(predictions))["message"], given) == (" pear \n", [("pear", None)])


def test_parquet_keeps_its_columns_and_their_types(tuned, tmp_path):
    given = {"ID": pa.array([1, None], pa.int16()), "Text": ["apple", None], "day": [datetime.date(2020, 1, 2)] * 2}
    pq.write_table(pa.table(given | {"raw": [b"\xff", b""]}), source := tmp_path / "a.parquet")
    for name in ("out.parquet", "out.jsonl"):
        predict(tuned("classes")[0], source, tmp_path / name)
    written = pq.read_table(tmp_path / "out.parquet")
    assert (written.drop_columns(["label", "score"]), written["label"].null_count) == (pq.read_table(source), 1)
    assert (
        json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0]).items()
        > {"day": "2020-01-02", "raw": "/w=="}.items()
    )


def test_a_column_that_appears_late_or_changes_its_kind_is_kept(tuned, tmp_path):
    records = [{"text": "apple", "mixed": 1, "n": 1}] * 300 + [{"text": "pear", "mixed": "a", "n": 0.5, "late": [1]}]
    predict(tuned("labels")[0], write_records(tmp_path / "a.jsonl", records), tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet", columns=["mixed", "n", "late"]).to_pylist()
    records = [{"text": "apple", "big": 2**60, "flag": True}] * 300 + [{"text": "pear", "big": 0.5, "flag": 1.5}]
    predict(tuned("labels")[0], write_records(tmp_path / "a.jsonl", records), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet", columns=["big", "flag"]).to_pylist()[0] == {
        "big": str(2**60),
        "flag": "true",
    }
    assert written[-2:] == [{"mixed": "1", "n": 1, "late": None}, {"mixed": "a", "n": 0.5, "late": [1]}]


def test_a_cell_that_starts_like_a_formula_stays_text_in_csv(tuned, tmp_path):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1", "-2.5", "plain"]
    source = write_records(tmp_path / "a.jsonl", [{"text": "apple", "=name": cell} for cell in cells])
    predict(tuned("classes")[0], source, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [row["'=name"] for row in csv.DictReader(file)] == [*(f"'{cell}" for cell in cells[:6]), *cells[6:]]


@pytest.mark.parametrize(
    ("kind", "name", "content", "output", "message"),
    [
        (
            "classes",
            "a.jsonl",
            '{"text": "a"}\n' * 500 + "{oops\n{}",
            "out.csv",
            "line 501: .* every row gets its answer",
        ),
        ("classes", "a.csv", "text,id\na b,1\na,b,2\n", "out.csv", "line 3: this row has 3 fields"),
        ("classes", "a.csv", "left,right\none two,three four\n", "out.csv", "which one column.*--text-column"),
        ("pairs", "a.csv", "text\none two\n", "out.csv", "reads pairs of texts"),
        ("classes", "a.csv", "text\n", "out.csv", "has no rows"),
        ("classes", "a.csv", "text\na\n", "a.csv", "is the input"),
        ("classes", "a.csv", "text\na\n", "out.xlsx", "does not say its format"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_a_mistake_is_named_and_an_earlier_output_stays(tuned, tmp_path, kind, name, content, output, message):
    (tmp_path / "out.csv").write_text("earlier")
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        predict(tuned(kind)[0], tmp_path / name, tmp_path / output)
    assert ((tmp_path / "out.csv").read_text(), (tmp_path / name).read_text()) == ("earlier", content)


def test_memory_does_not_follow_the_file_and_progress_is_reported(tuned, tmp_path):
    model, peaks, shown = tuned("classes")[0], [], []
    for rows in (1000, 4000):
        source = write_records(tmp_path / "a.jsonl", [{"text": "apple", "ballast": "x" * 4000}] * rows)
        tracemalloc.start()
        with listening(lambda event: isinstance(event, Progress) and shown.append(event.amount)):
            predict(model, source, tmp_path / "out.jsonl")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0] < 3_000_000, shown[-1]) == (True, "4,000/4,000 rows")


def test_the_command_prints_nothing_but_the_rows(tuned):
    model, dev, _ = tuned("classes")
    command = run("predict", model, dev, "--text-column", "text")
    assert list(map(json.loads, command.stdout.splitlines())) == [pytest.approx(row) for row in predict(model, dev)]
