"""The data stages and training jobs, called below Prefect and Ray."""

import os

import numpy as np

from bert_core.files import file_digest, files_under
from bert_core.hardware.devices import Workers
from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from corpus.balance import BalanceJob, balance
from corpus.preprocess import PreprocessJob, preprocess
from corpus.sources.files import CorpusFile
from corpus.tokenizer.files import Vocabulary
from corpus.tokenizer.importing import import_tokenizer
from tests.support import texts
from training.jobs import PhaseData, TrainJob

TINY = [
    "samples.length=32",
    "model.hidden_size=32",
    "model.heads=2",
    "model.dropout=0",
    "model.attention_dropout=0",
    "train.batch_size=16",
    "train.learning_rate=3e-3",
    "corpus.heldout_fraction=0.1",
]


def plain_vocabulary(size, continuing=()):
    """Ids 0 to 4 are special, and those in `continuing` are later pieces of words."""
    continues = np.isin(np.arange(size), continuing)
    specials = {"pad": 0, "unknown": 1, "cls": 2, "sep": 3, "mask": 4}
    return Vocabulary(size=size, **specials, continues_word=continues, ends_word=np.zeros(size, bool))


def tiny_settings(*overrides):
    return resolve_settings("bert-tiny", [*TINY, *overrides])


def preprocess_job(root, paths, settings, name="samples", train_tokenizer=False, **fields):
    store = Store(root / "store")
    weights = settings.corpus.weights or [1] * len(paths)
    files = [CorpusFile.local(path, file_digest(path), weight=w) for path, w in zip(paths, weights, strict=True)]
    source = settings.model.init_from or str(texts.write_vocabulary(root))
    key = None if train_tokenizer else import_tokenizer(store, source).manifest.key
    return PreprocessJob(store=store, folder=root / name, settings=settings, files=files, tokenizer_key=key, **fields)


def phase_data(root, corpus, settings):
    samples, shards = root / f"samples-{settings.samples.length}", root / f"shards-{settings.samples.length}"
    tokens = preprocess(preprocess_job(root, [corpus], settings, samples.name))["train_tokens"]
    shards.mkdir(exist_ok=True)
    parts, heldout = (sorted((samples / name).iterdir()) for name in ("train", "heldout"))
    rows = balance(BalanceJob(parts=parts, tokens=tokens, settings=settings.balance, folder=shards))["rows"]
    return PhaseData(shards=sorted(shards.iterdir()), heldout=heldout, rows=rows, tokens=tokens)


def train_job(root, *overrides, documents=120):
    settings = tiny_settings(*overrides)
    corpus = texts.write_corpus(root / "corpus.jsonl", texts.documents(documents))
    data = [phase_data(root, corpus, phase) for phase in settings.phases]
    samples = data[0].heldout.path.parent
    (root / "output").mkdir()
    return TrainJob(
        settings=settings,
        workers=Workers(1),
        data=data,
        tokenizer=samples / "tokenizer",
        token_counts=samples / "token-counts.npy",
        checkpoints=root / "key.checkpoints",
        folder=root / "output",
    )


def flip_byte(path):
    """Damage that keeps the size and the time, as a bad disk does."""
    stat, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def digests(folder):
    return {file.relative_to(folder): file_digest(file) for file in files_under(folder)}
