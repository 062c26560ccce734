import csv
import hashlib
import io
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.errors import TransientError, UserError
from corpus.labelled.glue import GLUE, read_glue
from corpus.labelled.glue_download import fetch_glue, is_reachable, public_origins
from tests.support import texts

TRAIN = [(1, "5", "6", '" Bare quotes , he said', 'It ends " so " .'), *texts.mrpc_rows(5, seed=1)]
DEV = texts.mrpc_rows(3, seed=2)
IDS = "".join(f"{row[1]}\t{row[2]}\n" for row in DEV).encode()


def records(rows):
    return [{"sentence1": row[3], "sentence2": row[4], "label": row[0], "idx": 0} for row in rows]


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(records(rows)), buffer := io.BytesIO())
    return buffer.getvalue()


def from_spreadsheet(rows, separator):
    writer = csv.writer(buffer := io.StringIO(), delimiter=separator)
    writer.writerows([["QUALITY", "#1 ID", "#2 ID", "#1 String", "#2 String"], *rows, [""] * 5])
    return buffer.getvalue().encode("utf-8-sig")


def splits(train, dev, encode):
    return {train: encode(TRAIN), dev: encode(DEV)}


LAYOUTS = {
    "glue": splits("MRPC/train.tsv", "MRPC/dev.tsv", lambda rows: texts.mrpc_tsv(rows).encode("utf-8-sig")),
    "crlf": splits("Train.TSV", "Dev.TSV", lambda rows: texts.mrpc_tsv(rows).replace("\n", "\r\n\r\n").encode()),
    "saved-tsv": splits("train.tsv", "dev.tsv", lambda rows: from_spreadsheet(rows, "\t")),
    "saved-csv": splits("train.csv", "dev.csv", lambda rows: from_spreadsheet(rows, ";")),
    "jsonl": splits("train.jsonl", "validation.jsonl", lambda rows: "\n".join(map(json.dumps, records(rows))).encode()),
    "hub": splits("mrpc/train-00000-of-00001.parquet", "mrpc/validation-00000-of-00001.parquet", parquet),
    "original": {"msr_paraphrase_train.txt": texts.mrpc_tsv(DEV + TRAIN).encode("utf-8-sig"), "mrpc_dev_ids.tsv": IDS},
}


def assert_is_ours(task):
    assert [task.train, task.dev] == [[(row[3], row[4], row[0]) for row in rows] for rows in (TRAIN, DEV)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pairs(tmp_path, layout, notices):
    for name, content in LAYOUTS[layout].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert_is_ours(read_glue("mrpc", tmp_path))
    assert "where MRPC has 3,668 and 408" in notices[0]


def test_a_wrong_folder_or_row_is_named(tmp_path):
    with pytest.raises(UserError, match="does not hold MRPC"):
        read_glue("mrpc", tmp_path)
    with (texts.write_mrpc(tmp_path, dev=2) / "dev.tsv").open("a") as file:
        file.write("1\t2\t3\tcut off")
    with pytest.raises(UserError, match=r"dev\.tsv, row 4"):
        read_glue("mrpc", tmp_path)


@pytest.fixture
def origins(mirror, monkeypatch):
    """The public origins, moved to the mirror, with the checksums of our own files."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    moved = public_origins("mrpc")
    for file in [*moved[0], *moved[1]]:
        name = file.location.rpartition("/")[2]
        file.location = f"{mirror.url}/{name}"
        if file.checksum:
            file.checksum.digest = hashlib.sha256(LAYOUTS["original"][name]).hexdigest()
    return moved


@pytest.mark.parametrize("layout", ["hub", "original"])
def test_either_origin_is_enough_and_is_needed_once(store, mirror, origins, layout):
    assert not is_reachable(store, "mrpc", origins, seconds=5)
    mirror.files = {f"/{name.removeprefix('mrpc/')}": content for name, content in LAYOUTS[layout].items()}
    assert is_reachable(store, "mrpc", origins, seconds=5)
    assert_is_ours(fetch_glue(store, "mrpc", origins))
    mirror.files = {}
    assert is_reachable(store, "mrpc", origins, seconds=5)
    assert_is_ours(fetch_glue(store, "mrpc", origins))


def test_dead_links_are_all_named(store, origins):
    with pytest.raises(TransientError, match=r"parquet answered 404.*train\.txt answered 404.*--mrpc"):
        fetch_glue(store, "mrpc", origins)


def test_the_real_files_agree_with_each_other_and_with_our_checksums(real_data, tmp_path):
    glue = read_glue("mrpc", real_data / "mrpc")
    assert (len(glue.train), len(glue.dev), sum(example.label for example in glue.dev)) == (3668, 408, 279)
    for name, file in zip(["msr_paraphrase_train.txt", "dev_ids.tsv"], public_origins("mrpc")[1], strict=True):
        copy = shutil.copyfile(real_data / "mrpc" / name, tmp_path / name)
        assert hashlib.sha256(copy.read_bytes()).hexdigest() == file.checksum.digest
    assert read_glue("mrpc", tmp_path) == glue.model_copy(update={"test": []})
    assert (len(glue.test), sum(example.label for example in glue.test)) == (1725, 1147)
    assert read_glue("rte", real_data / "glue").test == []


def test_the_stored_form_of_mrpc_never_changes(tmp_path):
    """Its digest is in the key of a fine-tuning run's checkpoints."""
    stored = json.loads(read_glue("mrpc", texts.write_mrpc(tmp_path)).model_dump_json())
    assert list(stored) == ["format_version", "name", "train", "dev"]


@pytest.mark.parametrize(
    ("name", "folder", "columns", "label_of"),
    [
        ("cola", "CoLA", (3, None, 1), int),
        ("rte", "RTE", (1, 2, 3), ["entailment", "not_entailment"].index),
        ("stsb", "STS-B", (7, 8, 9), float),
        ("mrpc", "../mrpc", (3, 4, 0), int),
    ],
)
def test_the_real_tasks_are_read_whole_and_with_every_quotation_mark(real_data, name, folder, columns, label_of):
    task = read_glue(name, real_data / ("mrpc" if name == "mrpc" else "glue"))
    assert (len(task.train), len(task.dev)) == GLUE[name].rows
    first, second, label = columns
    for split, examples in (("train", task.train), ("dev", task.dev)):
        lines = (real_data / "glue" / folder / f"{split}.tsv").read_text().rstrip("\n").split("\n")
        rows = [line.split("\t") for line in lines[name != "cola" :]]
        assert examples == [(row[first].strip(), second and row[second].strip(), label_of(row[label])) for row in rows]


@pytest.mark.parametrize(
    ("name", "dev", "content", "expected"),
    [
        ("sst2", "dev", "sentence\tlabel\nfine film \t1\n", ("fine film", None, 1)),
        ("qqp", "dev", "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n0\t1\t2\ta ?\tb ?\t0\n", ("a ?", "b ?", 0)),
        ("qnli", "dev", "index\tquestion\tsentence\tlabel\n0\ta ?\tb .\tnot_entailment\n", ("a ?", "b .", 1)),
        (
            "mnli",
            "dev_matched",
            "sentence1\tsentence2\tlabel1\tgold_label\na\tb\tneutral\tcontradiction\n",
            ("a", "b", 2),
        ),
        ("wnli", "dev", "index\tsentence1\tsentence2\tlabel\n0\ta\tb\t1\n", ("a", "b", 1)),
    ],
)
def test_the_other_tasks_columns(tmp_path, name, dev, content, expected):
    (folder := tmp_path / GLUE[name].title).mkdir()
    for split in ("train", dev, "dev_mismatched"):
        (folder / f"{split}.tsv").write_text(content)
    assert read_glue(name, tmp_path).dev == [expected]
