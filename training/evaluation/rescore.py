"""Measures a finished model's loss on held-out samples that may be newer than the model, for the nightly gate."""

import torch
import transformers

from bert_core.results.training import BlockLosses
from bert_core.settings import TrainSettings
from corpus.tokenizer.files import load_vocabulary
from training.data.batch import Capacity
from training.devices.capabilities import best_device
from training.engine.ranks import Ranks
from training.evaluation.heldout import Heldout
from training.evaluation.heldout_queries import HeldoutQueries
from training.jobs import RescoreJob
from training.model.build import load_model, pretraining_class
from training.model.pooling import Pooling
from training.model.sizes import CPU_MICRO_BATCH_TOKENS
from training.objectives.contrastive import EmbedderSetup
from training.objectives.masked_lm import pretraining_runner


def heldout_losses(job: RescoreJob) -> BlockLosses:
    """Runs in fp32, so that losses from different machines can be compared."""
    folder = job.model.read()
    ranks = Ranks(best_device() if job.use_gpu else torch.device("cpu"))
    in_fp32 = TrainSettings(precision="fp32")
    if job.objective == "contrastive":
        setup = EmbedderSetup.of(load_model(transformers.AutoModel, folder), Pooling.of(folder), folder, in_fp32, ranks)
        return HeldoutQueries(job.heldout.files(), setup.steps).losses_by_block(setup.runner)
    model = load_model(pretraining_class(job.objective == "mlm-nsp"), folder)
    runner, *_ = pretraining_runner(model, in_fp32, ranks)
    heldout = Heldout(job.heldout.files(), load_vocabulary(folder), ranks, Capacity(CPU_MICRO_BATCH_TOKENS))
    return heldout.losses_by_block(runner)
