"""Tells from files' names which split they belong to, so that evaluation data is not trained on."""

import re
from pathlib import PurePosixPath


def _whole_words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)


_TRAINING_WORDS, _HELDOUT_WORDS = "train|training", "test|eval|valid|validation|dev"
_TRAINING = _whole_words(_TRAINING_WORDS)
_SHARD_SPLIT = _whole_words(f"{_TRAINING_WORDS}|{_HELDOUT_WORDS}")
_HUB_EVALUATION = _whole_words(f"{_HELDOUT_WORDS}|val|testing|evaluation")


def shard_splits(names: list[str]) -> list[str]:
    """Returns each shard's split: `train`, or the word that holds it out.

    The last such word in a name counts, so `dev_corpus_training_0` is trained on. Where the files lie in several
    folders, a folder such as `test` holds out all that is in it.
    """
    paths = [PurePosixPath(name.lower()) for name in names]
    in_several_folders = len({path.parent for path in paths}) > 1

    def split_of(path: PurePosixPath) -> str:
        words = _SHARD_SPLIT.findall(path.name)[-1:]
        if in_several_folders and _SHARD_SPLIT.fullmatch(path.parent.name):
            words.append(path.parent.name)
        return next((word for word in words if not _TRAINING.match(word)), "train")

    return list(map(split_of, paths))


def mentions_evaluation(name: str) -> bool:
    return bool(_HUB_EVALUATION.search(name))


def is_evaluation_file(path: str) -> bool:
    """Judges a file of a data set on the Hub, where the split may be named at any depth of the path."""
    return mentions_evaluation(path) and not _TRAINING.search(path)
