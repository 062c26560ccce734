"""Prepares text in the usual way with `datasets`: it tokenizes in batches, cuts to 512, shuffles and writes shards."""

import sys
import time
from itertools import chain
from pathlib import Path
from typing import Any

import datasets
from tokenizers import Tokenizer

LENGTH, SHARDS = 512, 4


def main(source: str, tokenizer_file: str, work: str) -> None:
    started = time.perf_counter()
    tokenizer: Any = Tokenizer.from_file(tokenizer_file)
    encode = tokenizer.compile().encode_batch if hasattr(tokenizer, "compile") else tokenizer.encode_batch_fast  # 1.0

    def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
        texts = [line.partition(" ")[2] for line in batch["text"]]
        return {"input_ids": [encoding.ids for encoding in encode(texts)]}

    def group_texts(batch: dict[str, Any]) -> dict[str, Any]:
        ids = list(chain.from_iterable(batch["input_ids"]))
        return {"input_ids": [ids[start : start + LENGTH] for start in range(0, len(ids) - LENGTH + 1, LENGTH)]}

    text = datasets.Dataset.from_text(source, cache_dir=work)
    chunks = text.map(tokenize, batched=True, remove_columns="text").map(group_texts, batched=True).shuffle(seed=0)
    chunks.save_to_disk(Path(work) / "shards", num_shards=SHARDS)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
