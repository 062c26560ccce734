"""Makes shards of every format from the toy grammar."""

from collections import Counter

import pyarrow as pa

from bert_core.settings import TrainSettings
from corpus.formats.convert import Conversion, Target
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import shards_at
from corpus.samples.masking import Masker
from corpus.shards import BIN
from tests.support import texts
from tests.support.prepared import phase_data, tiny_settings


class ToyShards:
    """Unmasked pairs in our own format, from which the others are converted."""

    def __init__(self, root, *settings, documents=150):
        corpus = texts.write_corpus(root / "corpus.jsonl", texts.documents(documents))
        self.folder = phase_data(root, corpus, tiny_settings("balance.shards=3", *settings)).shards.path
        self.vocab = root / "vocab.txt"
        self.lexicon = Lexicon.named(str(self.vocab))

    def written(self, folder, to, mask=True, **options):
        masker = Masker.of(self.lexicon.vocabulary, TrainSettings()) if mask else None
        return converted(self.folder, folder, to, self.lexicon, masker, **options)


def converted(source, folder, to, lexicon, masker=None, **options):
    folder.mkdir(parents=True)
    Conversion(shards_at(str(source)), Target(to=to, **options), lexicon, masker).run(folder)
    return folder


def read(folder, lexicon):
    return pa.concat_tables(rows for shard in shards_at(str(folder)) for rows in shard.read(lexicon))


def multiset(table):
    names = sorted(set(table.column_names) - {BIN})
    return Counter(str([row[name] for name in names]) for row in table.to_pylist())
