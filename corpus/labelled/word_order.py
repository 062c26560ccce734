"""Makes a task from a corpus's held-out documents, which needs no labels and no network."""

import random
import re
from pathlib import Path

import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.settings.after_training import WORD_ORDER
from corpus.labelled.task import Example, Task
from corpus.tokenizer.files import load_tokenizer

LABELS = ("shuffled", "intact")
FEWEST_WORDS, MOST_WORDS = 5, 30
MOST_DOCUMENTS, MOST_TRAIN_SENTENCES, MOST_DEV_SENTENCES = 4000, 1000, 500


def word_order_task(heldout_documents: list[Path], tokenizer_folder: Path) -> Task:
    """Builds the task of telling a sentence from the same words in a random order.

    Only a model that knows some of the language's grammar does this well. Train and dev share no sentence.
    """
    tokenizer = load_tokenizer(tokenizer_folder)
    documents: list[list[int]] = []
    for file in heldout_documents:
        documents += pq.read_table(file)["ids"].slice(0, MOST_DOCUMENTS - len(documents)).to_pylist()
    sentences = list(dict.fromkeys(sentence for ids in documents for sentence in _sentences(tokenizer.decode(ids))))
    if len(sentences) < 2:
        raise UserError(
            f"The held-out text has too few sentences of {FEWEST_WORDS} words to make the task {WORD_ORDER}. "
            "Give a --task, or skip evaluation with --set 'evaluate.tasks=[]'; the trained model is kept."
        )
    dev_count = max(1, len(sentences) // 3)
    return Task(
        name=WORD_ORDER,
        train=_examples(sentences[dev_count:], MOST_TRAIN_SENTENCES),
        dev=_examples(sentences[:dev_count], MOST_DEV_SENTENCES),
        labels=LABELS,
        metrics=("accuracy",),
    )


def _sentences(text: str) -> list[str]:
    """Splits without relying on capitals, which the tokenizer may have dropped, and cuts long sentences short."""
    sentences = (sentence.split()[:MOST_WORDS] for sentence in re.split(r"(?<=[.!?。])\s+", text))
    return [" ".join(words) for words in sentences if len(set(words)) >= FEWEST_WORDS]


def _examples(sentences: list[str], most_sentences: int) -> list[Example]:
    """Gives each sentence once as it is and once shuffled. The first and the last word stay, as they are easy clues."""
    draw = random.Random(0)
    examples = []
    for sentence in draw.sample(sentences, min(len(sentences), most_sentences)):
        first, *middle, last = sentence.split()
        while (shuffled := draw.sample(middle, len(middle))) == middle:
            pass
        examples += [Example(" ".join([first, *shuffled, last]), None, 0), Example(sentence, None, 1)]
    return examples
