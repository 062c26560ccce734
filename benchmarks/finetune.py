"""Times fine-tuning on MRPC against transformers' `Trainer` with dynamic padding, and shows each side's scores.

    python benchmarks/finetune.py --data DIR [--json] [--model NAME] [--seeds N]

Both sides load the model, tokenize, train for three epochs in batches of 32 and predict the dev set, for each seed.
They use fused AdamW and take turns, and a speed is the median over the seeds. We run with our defaults. The peer runs
in fp32, and also in bf16 where the processor has the units. It is not compiled, which would take longer than it runs.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from common import argument_parser, processor, report, result
from trainer_peer import peer_precisions

from bert_core.cluster.inputs import Input
from bert_core.hub import locate_model
from bert_core.settings import EvaluateSettings
from corpus.labelled.glue import read_glue
from corpus.labelled.task import MRPC, Task
from training.evaluation.finetune import Trial, fine_tune
from training.jobs import EvaluateJob
from training.optim.rates import fine_tuning_rate

EPOCHS = 3
SETTINGS = EvaluateSettings(epochs=EPOCHS)


def ours(model: Path, task: Task, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        job = EvaluateJob(settings=SETTINGS, model=Input(path=model), tasks=[task], folder=Path(folder))
        return fine_tune(job, Trial(0, seed))[1].scores.metrics["accuracy"]


def with_trainer(model: Path, task: Task, precision: str, order: str, seed: int) -> float:
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    # With dropout on a CPU, eager attention is a tenth faster than the default.
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(
        model, num_labels=2, attn_implementation="eager"
    )

    def rows(examples: list[Any]) -> Any:
        firsts, seconds, labels = map(list, zip(*examples, strict=True))
        encoded = dict(tokenizer(firsts, seconds, truncation=True, max_length=512)) | {"labels": labels}
        return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=EPOCHS,
            per_device_train_batch_size=SETTINGS.batch_size,
            per_device_eval_batch_size=SETTINGS.batch_size,
            learning_rate=fine_tuning_rate(classifier.config.hidden_size),
            warmup_steps=0.1,
            weight_decay=0.01,
            optim="adamw_torch_fused",
            train_sampling_strategy=order,
            seed=seed,
            bf16=precision == "bf16",
            use_cpu=not torch.accelerator.is_available(),
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorWithPadding(tokenizer)
        trainer = transformers.Trainer(classifier, arguments, collator, rows(task.train))
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        predicted = trainer.predict(rows(task.dev))  # Grouping by length reorders these too, with their labels.
        return float(np.mean(np.argmax(predicted.predictions, 1) == predicted.label_ids))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    model, task = locate_model(options.model), read_glue(MRPC, options.data / MRPC).model_copy(update={"test": []})
    sides: dict[str, Callable[[int], float]] = {"ours": partial(ours, model, task)}
    for precision in peer_precisions():
        for order, remark in (("random", ""), ("group_by_length", ", grouped by length")):
            sides[f"Trainer in {precision}{remark}"] = partial(with_trainer, model, task, precision, order)
    speeds: dict[str, list[float]] = {name: [] for name in sides}
    accuracies: dict[str, list[float]] = {name: [] for name in sides}
    for seed in range(options.seeds):
        for name, side in sides.items():
            started = time.perf_counter()
            accuracies[name].append(round(side(seed), 4))
            speeds[name].append(len(task.train) * EPOCHS / (time.perf_counter() - started))
    medians = {name: statistics.median(each) for name, each in speeds.items()}
    results = [
        result(MRPC, peer, medians["ours"], medians[peer], "pairs/s")
        | {"our_accuracies": accuracies["ours"], "their_accuracies": accuracies[peer], "processor": processor()}
        for peer in list(sides)[1:]
    ]
    report(results, options.json)
    if not options.json:
        for name, each in accuracies.items():
            print(f"{name}: accuracy {statistics.fmean(each):.3f}, by seed {each}")


if __name__ == "__main__":
    main()
