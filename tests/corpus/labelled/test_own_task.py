import io
import json
import re
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.errors import UserError
from bert_core.settings.options import resolve_settings
from corpus.labelled.glue import read_glue
from corpus.labelled.label_spelling import spellings
from corpus.labelled.own_task import read_own_task
from corpus.labelled.task import Task
from tests.support import texts
from tests.support.tables import table

ROWS = [
    (f'Größe {number}, and a "long" review; of sorts.', ["bad", "good", "so so"][number % 3]) for number in range(30)
]
SENTENCES = [([f"word{n}", "Ada", "King", "#", '"'], ["O", "B-PER", "I-PER", "O", "O"]) for n in range(20)]


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), buffer := io.BytesIO())
    return buffer.getvalue()


def conll(line, between="\n\n"):
    return between.join("\n".join(map(line, range(1, 9), *sentence)) for sentence in SENTENCES)


@pytest.fixture
def read(tmp_path):
    def read(name, content, *settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_own_task(str(tmp_path / name), resolve_settings(set=list(settings)))

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "Reviews.CSV",
            table([["Export"], [], ["ID", " Review ", "Label"], *([1, *row] for row in ROWS), []], ";", "cp1252"),
        ),
        ("reviews.tsv", table([["body", "verdict"], *((text, f" {label} ") for text, label in ROWS)], "\t", "utf-16")),
        ("reviews.txt", table([["Label", "Text"], *(row[::-1] for row in ROWS[::-1])], "\t", "utf-8-sig")),
        ("reviews.csv", table(ROWS)),
        ("reviews.jsonl", "\n".join(json.dumps({"text": text, "category": label}) for text, label in ROWS)),
        ("reviews.parquet", parquet([{"sentence": text, "label": label} for text, label in ROWS])),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_as_users_save_it_gives_the_same_task(read, name, content):
    task = read(name, content)
    assert task.model_copy(update={"text_columns": ()}) == read("reviews.csv", table([["text", "label"], *ROWS]))
    assert sorted((text, task.labels[label]) for text, _, label in task.train + task.dev) == sorted(ROWS)
    assert (task.name, len(task.dev), task.metrics) == ("reviews", 6, ("accuracy", "macro_f1"))


def test_copies_of_a_text_stay_on_one_side_and_rows_with_no_label_are_counted(read, notices):
    task = read("a.csv", table([["text", "label"], *ROWS, *ROWS, ["unlabelled", ""]]))
    assert not {example.first for example in task.train} & {example.first for example in task.dev}
    assert "1 rows with no text or no label are left out (line 62)" in " ".join(notices)


def test_pairs_with_decimal_commas_are_a_score_and_stars_are_classes_unless_told(read):
    rows = [["Text_A", "Text_B", "Score"], *((text, "other", f"{n},5") for n, (text, _) in enumerate(ROWS))]
    task = read("a.csv", table(rows, ";"))
    assert (task.kind, min(task.train + task.dev, key=lambda example: example.label)) == (
        "score",
        (ROWS[0][0], "other", 0.5),
    )
    stars = table([["text", "stars"], *((text, f"{n % 3}{'.0' * (n % 2)}") for n, (text, _) in enumerate(ROWS))])
    assert read("a.csv", stars).labels == ("0", "1", "2")
    assert read("a.csv", stars, "evaluate.regression=true").kind == "score"


def test_labels_are_one_in_any_unicode_form_and_a_lone_one_is_pointed_out(read, notices):
    task = read("a.csv", table([["text", "label"], *ROWS, ["a", "ｇｏｏｄ"], ["b", "goood"]]))
    assert (task.labels, "such as 'goood'" in " ".join(notices)) == (("bad", "good", "goood", "so so"), True)


def labelled(labels):
    return table([["text", "label"], *((f"text {n}", labels[n % len(labels)]) for n in range(20 * len(labels)))])


@pytest.mark.parametrize(
    ("given", "labels", "notice"),
    [
        (["INHIBITOR", "agonist", "Part-Of"], ("agonist", "INHIBITOR", "Part-Of"), None),
        (["So  so", " So so ", "Bad"], ("Bad", "So so"), None),
        (["Co", "CO", "Fe"], ("CO", "Co", "Fe"), "'CO' (20 times) and 'Co' (20 times) are different classes"),
        (["Co", "CO"], ("CO", "Co"), "are different classes"),
        (["True", "True", "true", "False"], ("False", "True"), "and 'true' (20 times) are one class, 'True'"),
        (["No", "no", "no", "yes"], ("no", "yes"), "are one class, 'no'"),
        (["x²", "x²", "x2 term", "x² term", "x² term"], ("x²", "x² term"), "'x2 term' (20 times) are one class"),
    ],
)
def test_labels_keep_their_spelling_and_a_collision_is_named(read, notices, given, labels, notice):
    task = read("a.csv", labelled(given))
    assert task.labels == labels
    assert {example.label for example in task.train} == set(range(len(labels)))
    assert [notice in each for each in notices if "the labels" in each] == [True] * bool(notice)


def test_a_stray_spelling_does_not_merge_two_classes(tmp_path, notices):
    classes = spellings(["Co"] * 5 + ["CO"] * 4, ["co"], tmp_path)
    assert classes == {"Co": "Co", "CO": "CO", "co": "Co"}
    assert "the rare label 'co' is read as 'Co'" in notices[-1]


def test_tags_keep_their_spelling_and_a_type_is_spelt_in_one_way(read, notices):
    tags = ["B-Disease", "I-Disease", "L-disease", "O", "U-Gene"]
    task = read("a.jsonl", "\n".join(json.dumps({"tokens": words, "ner_tags": tags}) for words, _ in SENTENCES))
    assert [task.labels[tag] for tag in task.dev[0].label] == ["B-Disease", "I-Disease", "L-Disease", "O", "U-Gene"]
    assert "are one class, 'Disease'" in " ".join(notices)


def test_copies_in_another_case_spacing_or_unicode_form_stay_on_one_side(read):
    forms = [str, str.upper, lambda text: unicodedata.normalize("NFD", text).replace(",", " ,")]
    task = read("a.csv", table([["text", "label"], *((form(text), label) for form in forms for text, label in ROWS)]))
    assert task.row_counts() == {"train": 72, "dev": 18}
    assert len({re.search(r"\d+", example.first)[0] for example in task.dev}) == 6


def test_a_folder_keeps_its_own_splits(tmp_path):
    for name, rows in (("train.csv", ROWS[:20]), ("Test.csv", ROWS[20:])):
        (tmp_path / name).write_bytes(table([["text", "label"], *rows]))
    assert [example.first for example in read_own_task(str(tmp_path), resolve_settings()).dev] == [
        row[0] for row in ROWS[20:]
    ]


@pytest.mark.parametrize(
    "content",
    [
        "-DOCSTART- -X- -X- O\n\n" + conll(lambda n, word, tag: f"{word} NN B-NP {tag}"),
        "\ufeff" + conll(lambda n, word, tag: f"{word}\t{tag[0].lower()}{tag[1:]}", "\n\t\n\n").replace("\n", "\r\n"),
        conll(lambda n, word, tag: f"{n}\t{word}\t{tag}\t-", "\n\n# sent_id = 7\n"),
        conll(lambda n, word, tag: f"{n}\t{word}\t{tag}\tO", "\n\n# text = a b O\n"),
        "\n".join(json.dumps({"tokens": words, "ner_tags": tags}) for words, tags in SENTENCES),
    ],
    ids=["2003", "saved", "numbered", "nested", "json"],
)
def test_entities_in_any_layout(read, content):
    task = read("names.txt", content)
    found = [(words, [task.labels[tag] for tag in tags]) for words, _, tags in task.train + task.dev]
    assert (task.kind, sorted(found)) == ("tags", sorted(SENTENCES))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no labelled rows|no table"),
        ("a.txt", "Just some prose.\n" * 30, "this is no table"),
        ("a.csv", table([["text", "who", "what"], *((*row, "x") for row in ROWS)]), "holds the label.*label_column"),
        ("a.csv", table([["text", "label"], *ROWS[:5]]), "needs 10 at least"),
        ("a.csv", table([["text", "label"], *((text, "x") for text, _ in ROWS)]), "nothing to learn"),
        (
            "a.csv",
            table([["text", "label"], *((text, text[:9]) for text, _ in ROWS)]),
            "30 different labels in 30 rows",
        ),
        (
            "a.csv",
            table([["text", "score"], ["a b", "high"], *((row[0], n / 2) for n, row in enumerate(ROWS))]),
            "'high' is no",
        ),
        ("a.csv", table([["text", "score"], *((row[0], f"{n * 90:,}") for n, row in enumerate(ROWS))]), "of thousands"),
        ("a.jsonl", json.dumps({"text": "a b", "label": {"c": 1}}), "line 1: a row takes a label or a list"),
        ("a.jsonl", json.dumps({"tokens": ["a"], "ner_tags": [3]}), "line 1: tags must be names"),
        ("a.conll", conll(lambda n, word, tag: f"{word} {tag}") + "\nlonely", "line 120: expected a word and a tag"),
    ],
    ids=lambda value: value if 10 < len(value) < 45 else "",
)
def test_a_mistake_is_named(read, name, content, message):
    with pytest.raises(UserError, match=message):
        read(name, content)


def test_numbered_classes_and_labels_that_look_like_tags_are_classes(read):
    rows = [(f"text {number}", number % 30) for number in range(300)]
    assert len(read("a.csv", table([["text", "label"], *rows])).labels) == 30
    rows = [(text, ["E-commerce", "B-movie"][label % 2]) for text, label in rows]
    assert read("a.tsv", table([["text", "label"], *rows], "\t")).labels == ("B-movie", "E-commerce")


def test_a_dev_file_is_held_against_the_training_file(tmp_path):
    (tmp_path / "train.csv").write_bytes(table([["text", "label"], *ROWS]))
    (tmp_path / "test.csv").write_bytes(table([["text", "label"], *((f"No {text}", 7) for text, _ in ROWS)]))
    with pytest.raises(UserError, match="no training row has, such as '7'"):
        read_own_task(str(tmp_path), resolve_settings())
    (tmp_path / "dev.csv").write_bytes(table([["text", "label"], *ROWS]))
    with pytest.raises(UserError, match="Every training row"):
        read_own_task(str(tmp_path), resolve_settings())


def test_training_rows_that_are_dev_rows_are_dropped_and_counted(tmp_path, notices):
    dev = [(text.upper().replace(" ", "  "), label) for text, label in ROWS[:5]]
    for name, rows in (("train.csv", [*ROWS, ROWS[0]]), ("dev.csv", dev)):
        (tmp_path / name).write_bytes(table([["text", "label"], *rows]))
    task = read_own_task(str(tmp_path), resolve_settings())
    assert [example.first for example in task.train] == [text for text, _ in ROWS[5:]]
    stored = Task.model_validate_json(task.model_dump_json())
    assert stored.row_counts() == {"train": 25, "dev": 5, "dropped_from_train": 6}
    assert "6 of the 31 training rows" in " ".join(notices)


def test_glues_splits_stay_as_published_and_their_overlap_is_counted(tmp_path):
    rows = texts.mrpc_rows(20)
    for name, some in (("train.tsv", rows[:15]), ("dev.tsv", rows[12:])):
        (tmp_path / name).write_text(texts.mrpc_tsv(some))
    assert read_glue("mrpc", tmp_path).row_counts() == {"train": 15, "dev": 8, "dev_in_train": 3}


def with_test_file(folder, test, header=("text", "label")):
    for name, rows in (("train.csv", ROWS[:24]), ("dev.csv", ROWS[24:])):
        (folder / name).write_bytes(table([["text", "label"], *rows]))
    (folder / "test.csv").write_bytes(table([header, *test]))
    return read_own_task(str(folder), resolve_settings())


def test_a_labelled_test_file_is_read_and_kept_out_of_training_and_of_the_corpus(tmp_path):
    task = with_test_file(tmp_path, [("New.", "GOOD"), ("Newer.", "awful"), ROWS[0]])
    assert [task.on_test.labels[example.label] for example in task.test] == ["good", "awful", "bad"]
    assert (len(task.train), task.dropped_rows, "Newer." in task.scored_texts()) == (23, 1, True)


def test_a_class_that_only_the_test_file_has_is_named_and_changes_nothing_in_training(tmp_path, notices):
    plain = with_test_file(tmp_path, [("New.", "good"), ("Newer.", "bad")])
    misspelt = with_test_file(tmp_path, [("New.", "good"), ("Newer.", "bda")])
    assert (misspelt.labels, misspelt.digest_without_test) == (plain.labels, plain.digest_without_test)
    assert any("have 'bda'" in notice for notice in notices)


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        (["id", "text"], [(1, "A new text."), (2, "A newer text.")], "no labels, only the columns 'id', 'text'"),
        (["text", "label"], [("A new text.", -1), ("A newer text.", -1)], "the same label"),
        (["text", "author"], [("A new text.", "a"), ("A newer text.", "b")], "only the columns 'text', 'author'"),
        (["text", "label"], [("A new text.", "a"), ("A newer text.", "b")], "labels such as 'a'"),
        (["text", "label"], [("A new text.", ""), ("A newer text.", "")], "label"),
    ],
)
def test_a_test_file_without_labels_is_passed_over(tmp_path, notices, header, rows, cause):
    task = with_test_file(tmp_path, rows, header)
    assert (task.test, task.labels) == ([], ("bad", "good", "so so"))
    assert any("is not scored" in notice and cause in notice for notice in notices)


def test_a_test_file_with_no_dev_file_beside_it_is_the_dev_set(tmp_path):
    for name, rows in (("train.csv", ROWS[:24]), ("test.csv", ROWS[24:])):
        (tmp_path / name).write_bytes(table([["text", "label"], *rows]))
    task = read_own_task(str(tmp_path), resolve_settings())
    assert (len(task.dev), task.test) == (6, [])
