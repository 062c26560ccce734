"""The data stages and training jobs, called below Prefect and Ray."""

import os

from bert_core.files import file_digest, json_digest
from bert_core.hardware import Workers
from bert_core.options import resolve_settings
from bert_core.store import Store
from corpus.balance import balance
from corpus.preprocess import PreprocessJob, preprocess
from corpus.sources.files import CorpusFile
from corpus.tokenizer_import import import_tokenizer
from tests.support import texts
from training.jobs import TrainJob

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


def tiny_settings(*overrides):
    return resolve_settings("bert-tiny", [*TINY, *overrides])


def preprocess_job(root, paths, settings, name="samples", train_tokenizer=False):
    store = Store(root / "store")
    files = [
        CorpusFile(name=path.name, path=path, sha256=file_digest(path), size=path.stat().st_size) for path in paths
    ]
    (root / name).mkdir(parents=True)
    return PreprocessJob(
        store=store.root,
        folder=root / name,
        settings=settings,
        files=files,
        corpus_digest=json_digest([file.sha256 for file in files]),
        tokenizer=None if train_tokenizer else import_tokenizer(store, str(texts.write_vocabulary(root))).folder,
    )


def train_job(root, *overrides, documents=120):
    settings = tiny_settings(*overrides)
    corpus = texts.write_corpus(root / "corpus.jsonl", texts.documents(documents))
    counters = preprocess(preprocess_job(root, [corpus], settings))
    samples, shards, output = root / "samples", root / "shards", root / "output"
    shards.mkdir()
    output.mkdir()
    balance(sorted((samples / "train").iterdir()), counters["train_tokens"], settings.balance, shards)
    return TrainJob(
        settings=settings,
        workers=Workers(1, use_gpu=False),
        shards=sorted(shards.iterdir()),
        heldout=sorted((samples / "heldout").iterdir()),
        tokenizer=samples / "tokenizer",
        token_counts=samples / "token-counts.npy",
        checkpoints=root / "key.checkpoints",
        folder=output,
    )


def flip_byte(path):
    """Damage that keeps the size and the time, as a bad disk does."""
    stat, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
