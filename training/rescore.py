"""The held-out loss of a finished model, on samples that may be newer than it is."""

import torch

from bert_core.settings import OptimizerSettings
from corpus.tokenizer import load_vocabulary
from training.batch import Room
from training.devices import best_device
from training.heldout import Heldout
from training.jobs import RescoreJob
from training.loop import Learner
from training.model.build import load_model, pretraining_class
from training.model.heads import Pretrainer
from training.ranks import Ranks
from training.sizes import CPU_MICRO_BATCH_TOKENS


def heldout_loss(job: RescoreJob) -> float:
    """In fp32 and with the reference attention, so that it compares between machines."""
    job.fetch(job.model, *job.heldout)
    ranks = Ranks(best_device() if job.use_gpu else torch.device("cpu"))
    model = Pretrainer(load_model(pretraining_class(job.with_pairs), job.model))
    heldout = Heldout(job.heldout, load_vocabulary(job.model), ranks, Room(CPU_MICRO_BATCH_TOKENS))
    return heldout.loss(Learner(model, OptimizerSettings(), ranks, "fp32"))
