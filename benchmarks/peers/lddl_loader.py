"""Times one epoch of LDDL's own PyTorch loader, under the Python that has it. The last line of output is JSON."""

import argparse
import json
import logging
import time

from lddl.torch import get_bert_pretrain_data_loader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shards")
parser.add_argument("vocab")
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--rows", action="store_true", help="also give each row's original ids and its label")
options = parser.parse_args()

loader = get_bert_pretrain_data_loader(
    options.shards,
    vocab_file=options.vocab,
    data_loader_kwargs={"batch_size": 64, "num_workers": options.workers, "prefetch_factor": 2},
    log_level=logging.WARNING,
)
samples, rows = 0, []
started = time.perf_counter()
for batch in loader:
    samples += len(batch["input_ids"])
    if options.rows:
        originals = batch["input_ids"].where(batch["labels"] == -1, batch["labels"])
        for row, ids in enumerate(originals.tolist()):
            rows.append([ids[: int(batch["attention_mask"][row].sum())], int(batch["next_sentence_labels"][row])])
print(json.dumps({"samples": samples, "seconds": time.perf_counter() - started, "rows": rows}))
