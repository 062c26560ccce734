"""Runs transformers' `Trainer` as its users tune it: SDPA, fused AdamW, and padding only to a batch's longest row."""

import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import transformers

from bert_core.settings import TrainSettings
from corpus.shards import INPUT_IDS
from training.devices.capabilities import usable_cpu


def peer_precisions() -> list[str]:
    """Returns the precisions that are worth trying. Without units for it, bf16 is many times as slow as fp32."""
    return ["fp32", "bf16"] if usable_cpu().flags & {"avx512_bf16", "amx_bf16", "bf16"} else ["fp32"]


def train_with_trainer(
    model: Any, rows: pa.Table, tokenizer: Path, train: TrainSettings, callbacks: list[Any], **options: Any
) -> None:
    """Trains on the rows in their order, since they are shuffled already. `options` are `TrainingArguments`."""
    collator = transformers.DataCollatorForLanguageModeling(
        transformers.AutoTokenizer.from_pretrained(tokenizer), mlm_probability=train.mask_rate
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=train.steps,
            per_device_train_batch_size=train.batch_size,
            learning_rate=train.peak_rate,
            weight_decay=train.weight_decay,
            adam_beta2=train.betas[1],
            adam_epsilon=train.epsilon,
            optim="adamw_torch_fused",
            train_sampling_strategy="sequential",
            seed=train.seed,
            use_cpu=True,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            **options,
        )
        samples: Any = rows.select([INPUT_IDS]).to_pylist()
        trainer = transformers.Trainer(model, arguments, collator, samples, callbacks=callbacks)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
