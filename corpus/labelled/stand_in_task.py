"""Makes the demo's stand-in for MRPC from the held-out documents, for when MRPC cannot be downloaded."""

import random
import re
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq

from bert_core.errors import UserError
from corpus.labelled.task import Example, Task
from corpus.tokenizer.files import load_tokenizer

SAME_DOCUMENT = "same-document"
SHORTEST_SENTENCE = 30
MAX_PAIRS = 4000


def same_document_task(heldout_documents: list[Path], tokenizer_folder: Path) -> Task:
    """Builds the task of telling whether two sentences come from one document. Train and dev share no document."""
    tokenizer = load_tokenizer(tokenizer_folder)
    documents: list[list[str]] = []
    for file in heldout_documents:
        for row in pq.read_table(file).slice(0, MAX_PAIRS - len(documents)).to_pylist():
            # This split does not rely on capitals, which the tokenizer may have dropped.
            sentences = re.split(r"(?<=[.!?。])\s+", tokenizer.decode(row["ids"]))
            if len(long_enough := [sentence for sentence in sentences if len(sentence) >= SHORTEST_SENTENCE]) > 1:
                documents.append(long_enough)
    if len(documents) < 4:
        raise UserError(
            f"Too few held-out documents have two sentences to make the {SAME_DOCUMENT} task. "
            "Give --mrpc DIR, or skip evaluation with --set 'evaluate.tasks=[]'; the trained model is kept."
        )
    dev_count = max(2, len(documents) // 4)
    return Task(name=SAME_DOCUMENT, train=_pairs(documents[dev_count:]), dev=_pairs(documents[:dev_count]))


def _pairs(documents: list[list[str]]) -> list[Example]:
    draw = random.Random(0)
    examples: list[Example] = []
    for index, sentences in enumerate(documents):
        for first, following in pairwise(sentences):
            same = len(examples) % 2
            other = documents[(index + draw.randrange(1, len(documents))) % len(documents)]
            examples.append(Example(first, following if same else draw.choice(other), same))
    return draw.sample(examples, min(len(examples), MAX_PAIRS))
