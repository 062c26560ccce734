"""Scores an embedder on documents that training never sees, with queries that never change."""

from pathlib import Path

import numpy as np
import torch

from bert_core.results.training import BlockLosses, HeldoutScores
from training.data.queries import QuerySteps
from training.engine.contrastive_runner import ContrastiveRunner
from training.evaluation.heldout import evenly_spaced_rows

MAX_SAMPLES, MOST_PASSAGES = 512, 128
"""Each query has to find its passage among at most so many, whatever the size of training's batches."""


class HeldoutQueries:
    def __init__(self, parts: list[Path], steps_of: QuerySteps) -> None:
        rows = evenly_spaced_rows(parts, MAX_SAMPLES)
        blocks = -(-len(rows) // MOST_PASSAGES)
        self._steps = [steps_of(rows.take(np.arange(first, len(rows), blocks))) for first in range(blocks)]
        self._matches = [step.matches for step in self._steps if step.matches]

    def scores(self, runner: ContrastiveRunner) -> HeldoutScores:
        """Every rank must call this."""
        losses, hits = map(torch.cat, zip(*map(runner.measure_queries, self._steps), strict=True))
        return HeldoutScores(heldout_loss=losses.mean().item(), heldout_accuracy=hits.float().mean().item())

    def losses_by_block(self, runner: ContrastiveRunner) -> BlockLosses:
        """Returns the summed loss and the number of queries of each sample."""
        sums, counts = [], []
        for step, matches in zip(self._steps, self._matches, strict=True):
            sums += np.bincount(matches.passages, runner.measure_queries(step)[0].cpu()).tolist()
            counts += np.bincount(matches.passages).tolist()
        return BlockLosses(sums=sums, targets=counts)

    def chance_scores(self) -> dict[str, float]:
        choices = torch.cat([matches.are_rivals.sum(1) for matches in self._matches]).double()
        return {"chance_loss": choices.log().mean().item(), "chance_accuracy": choices.reciprocal().mean().item()}
