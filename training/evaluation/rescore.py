"""The held-out loss of a finished model, on samples that may be newer than it is."""

import torch

from bert_core.settings import OptimizerSettings, TrainSettings
from corpus.tokenizer.files import load_vocabulary
from training.data.batch import Capacity
from training.devices.capabilities import best_device
from training.devices.fast_path import choose_path
from training.engine.ranks import Ranks
from training.engine.trainer import Trainer
from training.jobs import RescoreJob
from training.model.build import load_model, pretraining_class
from training.model.sizes import CPU_MICRO_BATCH_TOKENS
from training.objectives.heads import Pretrainer
from training.objectives.heldout import Heldout


def heldout_losses(job: RescoreJob) -> dict[str, list[float]]:
    """It runs in fp32, so that the losses compare between machines."""
    job.fetch(job.model, *job.heldout)
    ranks = Ranks(best_device() if job.use_gpu else torch.device("cpu"))
    loaded = load_model(pretraining_class(job.with_pairs), job.model)
    model = choose_path(loaded.config, ranks, TrainSettings(precision="fp32")).build(Pretrainer, loaded)
    heldout = Heldout(job.heldout, load_vocabulary(job.model), ranks, Capacity(CPU_MICRO_BATCH_TOKENS))
    return heldout.losses_by_block(Trainer(model, OptimizerSettings(), ranks, "fp32"))
