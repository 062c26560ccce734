"""Measures a finished model's loss on held-out samples that may be newer than the model, for the nightly gate."""

import torch

from bert_core.results.training import BlockLosses
from bert_core.settings import TrainSettings
from corpus.tokenizer.files import load_vocabulary
from training.data.batch import Capacity
from training.devices.capabilities import best_device
from training.engine.ranks import Ranks
from training.evaluation.heldout import Heldout
from training.jobs import RescoreJob
from training.model.build import load_model, pretraining_class
from training.model.sizes import CPU_MICRO_BATCH_TOKENS
from training.objectives.masked_lm import pretraining_runner


def heldout_losses(job: RescoreJob) -> BlockLosses:
    """Runs in fp32, so that losses from different machines can be compared."""
    folder = job.model.read()
    ranks = Ranks(best_device() if job.use_gpu else torch.device("cpu"))
    model = load_model(pretraining_class(job.with_pairs), folder)
    runner, *_ = pretraining_runner(model, TrainSettings(precision="fp32"), ranks)
    heldout = Heldout(job.heldout.files(), load_vocabulary(folder), ranks, Capacity(CPU_MICRO_BATCH_TOKENS))
    return heldout.losses_by_block(runner)
