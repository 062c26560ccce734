"""Scores a masked language model on documents that training never sees, with masks that never change."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from tokenizers import Tokenizer

from bert_core.results.training import BlockLosses, FilledIn, HeldoutScores
from corpus.samples.masking import Masker, log_frequencies, scramble
from corpus.shards import open_shard
from corpus.tokenizer.files import Vocabulary
from training.data.batch import Batch, Capacity
from training.data.loader import MASK_SEED, MaskedSteps
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.objectives.heads import Pretrainer

MASK_RATE = 0.15
"""This does not follow the training's mask rate, so that runs can be compared."""
MAX_SAMPLES = 2048
MAX_BLOCKS = 256
"""A bootstrap needs no more units than this, and a block of samples is quicker to score than each one alone."""
EXAMPLES, CONTEXT_TOKENS = 4, 8


def evenly_spaced_rows(parts: list[Path], most: int) -> pa.Table:
    """Returns about `most` samples at the most, each with a seed that never changes."""
    stride = -(-sum(open_shard(part).metadata.num_rows for part in parts) // most)
    rows = pa.concat_tables(open_shard(part).read()[::stride] for part in parts).combine_chunks()
    return rows.append_column(MASK_SEED, [scramble(np.arange(len(rows)))])


class Heldout:
    """An evenly spaced choice of the held-out samples, masked once and dealt to the ranks."""

    def __init__(self, parts: list[Path], vocabulary: Vocabulary, ranks: Ranks, capacity: Capacity) -> None:
        self.rows = evenly_spaced_rows(parts, MAX_SAMPLES)
        self.vocabulary = vocabulary
        self.ranks = ranks
        self.masked_steps = MaskedSteps(Masker(vocabulary, MASK_RATE), ranks, capacity)
        self.step = self.masked_steps(self.rows)

    def scores(self, runner: StepRunner) -> HeldoutScores:
        """Returns the loss and the accuracies over all ranks. Every rank must call this."""
        sums = torch.stack([runner.measure(batch, counts_hits=True) for batch in self.step.micro_batches]).sum(0)
        totals = self.ranks.sum(torch.cat([sums, self.step.targets.to(sums)]))
        loss, word_hits, pair_hits, words, pairs = totals.tolist()
        scores = HeldoutScores(heldout_loss=loss / max(words, 1), heldout_accuracy=word_hits / max(words, 1))
        return scores.model_copy(update={"next_sentence_accuracy": pair_hits / pairs}) if pairs else scores

    def losses_by_block(self, runner: StepRunner) -> BlockLosses:
        """Returns the summed loss and the number of targets of each block of samples. It needs a single rank."""
        size = -(-len(self.rows) // MAX_BLOCKS)
        steps = [self.masked_steps(self.rows[start : start + size]) for start in range(0, len(self.rows), size)]
        return BlockLosses(
            sums=[sum(runner.measure(batch)[0].item() for batch in step.micro_batches) for step in steps],
            targets=[step.targets[0].item() for step in steps],
        )

    def unigram_scores(self, token_counts: np.ndarray) -> dict[str, float]:
        """Scores, on the same targets, a guess from nothing but the training text's word frequencies."""
        targets = self.masked_steps.batch(self.rows).masked_labels.numpy()
        guesses = log_frequencies(token_counts, self.vocabulary)
        loss, accuracy = float(-guesses[targets].mean()), float(np.mean(targets == guesses.argmax()))
        return {"unigram_loss": loss, "unigram_perplexity": math.exp(loss), "unigram_accuracy": accuracy}

    @torch.no_grad()
    def filled_in(self, model: Pretrainer, tokenizer: Tokenizer) -> list[FilledIn]:
        """Hides one word in each of a few evenly spaced samples, and returns the model's guesses, good or bad."""
        model.eval()
        examples = []
        for index in np.unique(np.linspace(0, len(self.rows) - 1, EXAMPLES + 2).astype(int)[1:-1]):
            batch = Batch.of(self.rows[index : index + 1])
            ids = batch.input_ids.tolist()
            pieces = [tokenizer.decode([token]).strip() for token in ids]
            starts = self.vocabulary.starts_word(np.array(ids))
            words = [at for at in range(len(ids) - 1) if pieces[at].isalpha() and starts[at] and starts[at + 1]]
            if not words:
                continue
            position = words[len(words) // 2]
            batch.input_ids[position] = self.vocabulary.mask
            logits = model.logits(replace(batch, masked_positions=torch.tensor([position])))
            examples.append(
                FilledIn(
                    before=tokenizer.decode(ids[max(0, position - CONTEXT_TOKENS) : position]),
                    word=pieces[position],
                    after=tokenizer.decode(ids[position + 1 : position + 1 + CONTEXT_TOKENS]),
                    guesses=[tokenizer.decode([token]).strip() for token in logits[0].topk(3).indices.tolist()],
                )
            )
        return examples
