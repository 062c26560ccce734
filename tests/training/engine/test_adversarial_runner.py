"""The second pass of a step sees word embeddings that were shifted the way that raises the loss."""

import pytest
import torch

from bert_core.settings import TrainSettings
from corpus.labelled.task import Example, Task
from tests.support import texts
from tests.support.any_model import write_any_model
from training.engine.adversarial_runner import SHIFT, AdversarialRunner, worst_shift
from training.engine.ranks import Ranks
from training.objectives.classes import Classification


def test_each_row_is_shifted_equally_far_along_its_gradient_and_filler_is_not():
    embedded = torch.full([1, 4, 1], 2.0, requires_grad=True)
    embedded.grad = torch.tensor([3, -4, 1e-4, 0]).view_as(embedded)
    assert worst_shift(embedded, [2, 1]).flatten().tolist() == pytest.approx([1.2 * SHIFT, -1.6 * SHIFT, 2 * SHIFT, 0])


@pytest.mark.parametrize("family", ["bert", "modernbert", "distilbert", "roberta"])
def test_every_micro_batch_has_a_higher_loss_the_second_time(family, tmp_path, store):
    rows = [Example(text[:60], None, row % 2) for row, text in enumerate(texts.documents(8))]
    train, ranks = TrainSettings(batch_size=8, micro_batch_tokens=64, precision="fp32"), Ranks(torch.device("cpu"))
    model = write_any_model(tmp_path / "model", family, store)
    tuning = Classification(model, Task(name="toy", train=rows, dev=[]), ranks, train)
    losses, step = [], tuning.phases[0].load_step(0)
    tuning.head.eval().register_forward_hook(lambda _, __, loss: losses.append(loss.item()))
    reported = AdversarialRunner(tuning.head, train, ranks, "fp32").accumulate(step)

    plain, shifted = torch.tensor(losses).chunk(2)
    assert len(plain) == len(step.micro_batches) > 1
    assert (shifted > plain).all()
    assert reported.item() == pytest.approx(plain.sum().item() / 8)
