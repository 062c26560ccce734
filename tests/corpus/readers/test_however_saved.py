"""Saves the same content in seeded random ways, as different programs would, and expects the same result."""

import bz2
import csv
import gzip
import io
import json
import random

import pytest

from bert_core.settings import CorpusSettings
from bert_pipeline.predictions.input_rows import InputRows
from corpus.labelled.labelled_file import LabelledFiles
from corpus.readers import normal_record, read_documents
from corpus.readers.files.small_files import read_text
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from tests.corpus.readers.test_decoding import CHINESE, ENGLISH, FRENCH, JAPANESE, POLISH, RUSSIAN
from tests.support.prepared import tiny_settings

SEEDS = range(100)
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
CODE_PAGES = {
    ENGLISH: ["ascii"],
    FRENCH: ["cp1252"],
    POLISH: ["cp1250", "iso8859-2"],
    RUSSIAN: ["cp1251", "koi8-r"],
    JAPANESE: ["cp932", "euc_jp", "iso2022_jp"],
    CHINESE: ["gb18030"],
}


class Saver:
    def __init__(self, seed, folder):
        self.draw, self._folder = random.Random(seed), folder
        sentence = self.draw.choice([*CODE_PAGES])
        self._encoding = self.draw.choice(self.draw.choice([UNICODE, CODE_PAGES[sentence]]))
        extras = ["", ", yes", "; no", ' "so"', " a|b", " 5'"]
        self.texts = [f"{sentence}{self.draw.choice(extras)} {n}." for n in range(self.draw.randint(4, 12))]
        self.rows = [{"id": str(n), "text": text, "label": ["yes", "no"][n % 2]} for n, text in enumerate(self.texts)]

    def cased(self, name):
        return self.draw.choice([str.lower, str.upper, str.title])(name)

    def save(self, content, suffix):
        content = content.rstrip("\n") + self.draw.choice(["", "\n"])
        data = content.replace("\n", self.draw.choice(["\n", "\r\n", "\r"])).encode(self._encoding)
        compress, ending = self.draw.choice([(bytes, ""), (bytes, ""), (gzip.compress, ".gz"), (bz2.compress, ".bz2")])
        path = self._folder / f"file.{self.cased(suffix + ending)}"
        path.write_bytes(compress(data))
        return path

    def table(self):
        names = {name: self.cased(name) for name in self.draw.sample([*self.rows[0]], 3)}
        rows = [{spelt: row[name] for name, spelt in names.items()} for row in self.rows]
        if self.draw.random() < 0.5:
            separator, quoting = self.draw.choice(",;\t|"), self.draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
            writer = csv.writer(sink := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n")
            writer.writerows([names.values(), *(row.values() for row in rows)])
            return self.save(sink.getvalue(), self.draw.choice(["csv", "tsv", "txt"]))
        columns = {name: {str(n): row[name] for n, row in enumerate(rows)} for name in names.values()}
        values = self.draw.choice([rows, [rows], [{self.cased("data"): rows}], [columns]])
        style = {"indent": self.draw.choice([None, 2, "\t"]), "ensure_ascii": self.draw.random() < 0.3}
        return self.save("\n".join(json.dumps(value, **style) for value in values), "json")


def documents(path):
    with path.open("rb") as stream:
        return [each.text for each in read_documents(TextFile(stream, path.name, ReadOptions().for_file(path.name)))]


def test_a_table_is_the_same_corpus_task_and_rows_to_label(tmp_path):
    settings = tiny_settings()
    for seed in SEEDS:
        saver = Saver(seed, tmp_path)
        path = saver.table()
        assert documents(path) == saver.texts, seed
        assert LabelledFiles(settings).read(path) == [(row["text"], None, row["label"]) for row in saver.rows], seed
        assert list(map(normal_record, InputRows(path, (), CorpusSettings()))) == saver.rows, seed


@pytest.mark.parametrize(("between", "suffix"), [("\n", "txt"), ("\n\n", "txt"), ("\n\n", "md")])
def test_plain_text_is_the_same(tmp_path, between, suffix):
    for seed in SEEDS:
        saver = Saver(seed, tmp_path)
        path = saver.save(between.join(saver.texts), suffix)
        assert documents(path) == (["\n".join(saver.texts)] if suffix == "md" else saver.texts), seed
        assert read_text(path).rstrip("\n") == between.join(saver.texts), seed


def test_conll_is_the_same(tmp_path):
    settings = tiny_settings()
    for seed in SEEDS:
        saver = Saver(seed, tmp_path)
        sentences = [(words := text.split(), None, ["B-Place", *["O"] * (len(words) - 1)]) for text in saver.texts]
        separator, case = saver.draw.choice([" ", "\t", "  ", " \t"]), saver.draw.choice([str.lower, str.upper])
        content = "\n".join(
            "".join(f"{word}{separator}{case(tag[0])}{tag[1:]}\n" for word, tag in zip(words, tags, strict=True))
            for words, _, tags in sentences
        )
        assert LabelledFiles(settings).read(saver.save(content, "txt")) == sentences, seed
