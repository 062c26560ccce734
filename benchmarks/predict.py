"""Times an int8 export against transformers in fp32, on one core, and counts the rows on which they agree.

    python benchmarks/predict.py --data DIR [--json] [CASE ...]

Each case is a public fine-tuned model, run on the sentences of MRPC's dev set. Both sides tokenize and label the same
rows, and take turns. The peer sorts the rows by length, pads each batch to its longest row, and gets the fastest of
three batch sizes. Agreement is counted on all 408 rows, for the export in fp32 too. A tagger agrees on a row only if
every word has the same tag.
"""

import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from common import case_arguments, in_turn, processor, report, result

from bert_core.hub import locate_model
from bert_pipeline.serving.export import Format, export_model
from corpus.labelled.entities import WORD
from corpus.labelled.glue import read_glue
from training.prediction.predictor import Predictor, Texts

CASES = {
    "bert-base": "dslim/bert-base-NER",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
FORMATS: tuple[Format, ...] = ("onnx", "onnx-int8")
TIMED_ROWS, ROUNDS, BATCH_SIZES = 96, 3, (4, 16, 48)

Labels = list[list[int]]
"""Each row has one label, or one for each of its words."""


def by_us(predictor: Predictor, rows: list[Texts]) -> Labels:
    counts = [len(first) if isinstance(first, list) else 1 for first, _ in rows]
    return [own.tolist() for own in np.split(predictor.outputs(rows).argmax(1), np.cumsum(counts)[:-1])]


@torch.inference_mode()
def by_transformers(model: Any, tokenizer: Any, batch_size: int, rows: list[Texts]) -> Labels:
    texts, has_words, found = [first for first, _ in rows], isinstance(rows[0][0], list), {}
    lengths = list(map(len, tokenizer(texts, is_split_into_words=has_words)["input_ids"]))
    for batch in np.array_split(np.argsort(lengths), range(batch_size, len(rows), batch_size)):
        encoded = tokenizer(
            [texts[row] for row in batch], is_split_into_words=has_words, padding=True, return_tensors="pt"
        )
        for place, (row, labels) in enumerate(zip(batch, model(**encoded).logits.argmax(-1).tolist(), strict=True)):
            words = range(len(texts[row]))
            found[row] = [labels[encoded.word_to_tokens(place, at).start] for at in words] if has_words else [labels]
    return [found[row] for row in range(len(rows))]


def rows_per_second(label: Callable[[list[Texts]], Labels], rows: list[Texts]) -> float:
    started = time.perf_counter()
    label(rows)
    return len(rows) / (time.perf_counter() - started)


def measured(case: str, sentences: list[str], scratch: Path) -> dict[str, Any]:
    folder, cores = locate_model(CASES[case]), os.sched_getaffinity(0)
    for format in FORMATS:
        export_model(str(folder), scratch / format, format)
    ours = {format: Predictor(scratch / format) for format in FORMATS}
    is_tagger = ours["onnx"].kind == "tags"
    head = (
        transformers.AutoModelForTokenClassification if is_tagger else transformers.AutoModelForSequenceClassification
    )
    peer = partial(by_transformers, head.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder))
    rows: list[Texts] = [(re.findall(WORD, text) if is_tagger else text, None) for text in sentences]
    wanted = peer(BATCH_SIZES[1], rows)
    agreement = {
        format: round(float(np.mean([a == b for a, b in zip(by_us(each, rows), wanted, strict=True)])), 4)
        for format, each in ours.items()
    }

    os.sched_setaffinity(0, {max(cores)})
    torch.set_num_threads(1)
    timed = partial(rows_per_second, rows=rows[:TIMED_ROWS])
    batch_size = max(BATCH_SIZES, key=lambda size: timed(partial(peer, size)))
    sides = partial(by_us, ours["onnx-int8"]), partial(peer, batch_size)
    our_speed, their_speed = in_turn(ROUNDS, *(partial(timed, side) for side in sides))
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(len(cores))
    print(f"{case}: the share of rows with transformers' labels is {agreement}", file=sys.stderr)
    details = {"agreement": agreement, "their_batch_size": batch_size, "processor": processor()}
    return result(case, "transformers in fp32", our_speed, their_speed, "rows/s") | details


def main() -> None:
    options = case_arguments(__doc__, list(CASES))
    sentences = [example.texts[0] for example in read_glue("mrpc", options.data / "mrpc").dev]
    results = []
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["BERT_PIPELINE_HOME"] = f"{scratch}/home"
            results.append(measured(case, sentences, Path(scratch)))
    report(results, options.json)


if __name__ == "__main__":
    main()
