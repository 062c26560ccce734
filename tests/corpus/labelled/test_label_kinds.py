import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.errors import UserError
from bert_core.settings.options import resolve_settings
from corpus.labelled import own_task
from corpus.labelled.own_task import read_own_task
from tests.support.tables import table


def rows_with(labels, times=30):
    return [(f"This is the text number {n}.", labels[n % len(labels)]) for n in range(times * len(labels))]


@pytest.fixture
def read(tmp_path):
    def read(labels, *settings, column="label"):
        (file := tmp_path / "a.csv").write_bytes(table([["text", column], *rows_with(labels)]))
        return read_own_task(str(file), resolve_settings(set=list(settings)))

    return read


def label_sets(task):
    return {"+".join(task.labels[label] for label in example.classes) for example in task.train + task.dev}


@pytest.mark.parametrize(
    ("cells", "column", "sets"),
    [
        (["sport", "politics", "sport,politics", "politics,sport"], "label", {"sport", "politics", "politics+sport"}),
        (["a1", "b1", "a1, b1", "b1|a1", "a1;a1"], "label", {"a1", "b1", "a1+b1"}),
        (["Food, Drink", "Sport", "Sport|Food, Drink"], "label", {"Food, Drink", "Sport", "Food, Drink+Sport"}),
        (["2", "27", "3,4", "8,20"], "labels", {"2", "27", "3+4", "20+8"}),
        (["2", "27", "3", "3,4"], "label", {"2", "27", "3", "3+4"}),
        (["1,5", "1,2,5"], "label", {"1+5", "1+2+5"}),
        (["['ice hockey', 'news']", "['news']", "[]"], "label", {"ice hockey+news", "news", ""}),
        (["('a', 'b')", "('a',)", "()"], "label", {"a+b", "a", ""}),
        (["{a,b}", "{a}"], "label", {"a+b", "a"}),
        (["[3 4]", "[3]", "[4, 5]"], "label", {"3+4", "3", "4+5"}),
    ],
)
def test_cells_that_list_labels_give_a_row_several(read, cells, column, sets):
    task = read(cells, column=column)
    assert (task.kind, task.metrics, label_sets(task)) == ("labels", ("micro_f1", "macro_f1"), sets)


@pytest.mark.parametrize(
    ("cells", "column", "kind"),
    [
        (["Food, Drink", "Sport"], "label", "classes"),
        (["Paris, France", "Lyon, France", "Rome, Italy"], "label", "classes"),
        (["['a']", "['b']"], "label", "classes"),
        (["[0, 10]", "[10, 20]"], "label", "classes"),
        (["3", "4", "5", "3,5"], "label", "score"),
        (["3,2", "4,8", "1,4", "2"], "label", "score"),
        (["3", "4", "5", "3,05"], "label", "score"),
        (["3", "4", "5", "3,4"], "score", "score"),
    ],
)
def test_a_comma_inside_a_class_or_a_number_makes_no_list(read, cells, column, kind):
    assert read(cells, column=column).kind == kind


def test_the_setting_overrules_the_guess_either_way(read):
    assert label_sets(read(["Food, Drink", "Sport"], "evaluate.multi_label=true")) == {"Drink+Food", "Sport"}
    assert read(["a", "b", "a,b"], "evaluate.multi_label=false").labels == ("a", "a,b", "b")
    assert label_sets(read(["a", "a,b", ""], "evaluate.multi_label=true")) == {"a", "a+b", ""}
    assert read(["[POS]", "[NEG]"]).labels == ("[NEG]", "[POS]")


def test_columns_of_ones_beside_one_with_a_labels_name_are_pointed_out(tmp_path, notices):
    rows = [(text, *flags) for text, flags in rows_with([(0, 1), (1, 0), (1, 1)])]
    (file := tmp_path / "a.csv").write_bytes(table([["text", "price", "rating"], *rows]))
    assert (read_own_task(str(file), resolve_settings()).kind, "only 'rating' is learned" in notices[0]) == (
        "classes",
        True,
    )
    assert read_own_task(str(file), resolve_settings(set="evaluate.multi_label=true")).labels == ("price", "rating")


def test_lists_columns_of_ones_and_a_file_with_no_header_give_the_same_task(tmp_path):
    rows = rows_with([["a"], ["b"], ["c"], ["a", "b", "c"]])
    files = {
        "a.jsonl": "\n".join(json.dumps({"text": text, "tags": labels}) for text, labels in rows).encode(),
        "a.csv": table([["id", "text", *"abc"], *([7, text, *(int(n in own) for n in "abc")] for text, own in rows)]),
        "a.tsv": table([(text, ",".join(labels), f"ee{n}x") for n, (text, labels) in enumerate(rows)], "\t"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    first, *others = (read_own_task(str(tmp_path / name), resolve_settings()) for name in files)
    assert (label_sets(first), others) == ({"a", "b", "c", "a+b+c"}, [first, first])


def test_too_many_scored_rows_for_the_labels_are_refused(read, monkeypatch):
    monkeypatch.setattr(own_task, "MOST_SCORED_CELLS", 10)
    with pytest.raises(UserError, match="18 rows to score with 2 labels"):
        read(["a", "b", "a,b"])


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["pos", "neg", "N/A", "NULL", "nan", "NA", "-1"], ("neg", "pos")),
        (["0", "1", "2", "-1"], ("0", "1", "2")),
        (["-1", "0", "1"], ("-1", "0", "1")),
        (["EU", "APAC", "NA"], ("APAC", "EU", "NA")),
        (["None", "mild"], ("mild", "None")),
    ],
)
def test_marks_of_a_missing_label_are_no_classes_and_are_counted(read, notices, cells, labels):
    task = read(cells)
    assert (task.labels, len(task.train + task.dev)) == (labels, 30 * len(labels))
    assert any("left out" in notice for notice in notices) == (len(labels) < len(cells))


def hub_parquet(file, records, features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(records).replace_schema_metadata(metadata), file)
    return read_own_task(str(file), resolve_settings())


def test_the_hubs_numbers_get_their_names_and_minus_one_is_unlabelled(tmp_path, notices):
    names = {"_type": "ClassLabel", "names": ["O", "B-PER"]}
    rows = [{"text": text, "label": label} for text, label in rows_with([0, 1, -1])]
    task = hub_parquet(tmp_path / "a.parquet", rows, {"label": names | {"names": ["no", "yes"]}})
    assert (task.labels, "30 rows with no text or no label" in " ".join(notices)) == (("no", "yes"), True)
    rows = [{"tokens": ["Ada", f"word{n}"], "ner_tags": [1, 0]} for n in range(20)]
    task = hub_parquet(tmp_path / "b.parquet", rows, {"ner_tags": {"_type": "Sequence", "feature": names}})
    assert [task.labels[tag] for tag in task.dev[0].label] == ["B-PER", "O"]


def test_a_split_leaves_each_class_a_training_row(tmp_path):
    rare = [(f"A rare text, the {n}th.", f"rare {n}") for n in range(25)]
    (tmp_path / "a.csv").write_bytes(table([["text", "label"], *rows_with(["a", "b"], 50), *rare]))
    task = read_own_task(str(tmp_path / "a.csv"), resolve_settings())
    assert {example.label for example in task.train} == set(range(27))
    assert len(task.dev) > 12


def test_classes_that_count_from_one_are_classes_with_a_notice(read, notices):
    assert read(list(range(1, 26))).kind == "classes"
    assert "evaluate.regression=true" in " ".join(notices)
    assert read(list(range(1, 26)), column="rating").kind == "score"


def folder_with(folder, **files):
    for name, rows in files.items():
        (folder / f"{name}.csv").write_bytes(table(rows))
    return read_own_task(str(folder), resolve_settings())


def test_a_class_that_only_a_given_dev_file_has_is_named(tmp_path, notices):
    dev = [(f"Another {text}", label) for text, label in rows_with(["a", "b", "c"])]
    folder_with(tmp_path, train=[["text", "label"], *rows_with(["a", "b"])], dev=[["text", "label"], *dev])
    assert "has 'c', so no model can get those 30 dev rows right" in " ".join(notices)


@pytest.mark.parametrize("header", [["id", "text"], ["keyword", "text"], ["label", "text"]])
def test_an_unlabelled_test_file_is_passed_over_and_the_training_file_is_split(tmp_path, notices, header):
    test = [header, *([-1, f"A new text, the {n}th."] for n in range(9))]
    task = folder_with(tmp_path, train=[["text", "label"], *rows_with([0, 1])], test=test)
    assert (task.row_counts(), "is not scored" in " ".join(notices)) == ({"train": 48, "dev": 12}, True)


def test_a_treebank_with_no_entities_is_named_as_such(tmp_path):
    words = "".join(f"{n}\tword\tword\tNOUN\t_\t_\t0\tdep\t_\t_\n" for n in (1, 2, 3))
    (tmp_path / "a.conllu").write_text(f"# text = word word word\n{words}\n" * 12)
    with pytest.raises(UserError, match="this is CoNLL-U, and it has no entity tags"):
        read_own_task(str(tmp_path / "a.conllu"), resolve_settings())


def test_goemotions_is_read_as_it_is_published(real_data):
    task = read_own_task(str(real_data / "domain/goemotions/dev.tsv"), resolve_settings())
    several = sum(len(example.label) > 1 for example in task.train + task.dev)
    assert (task.kind, len(task.labels), several) == ("labels", 28, 878)
