import copy

import numpy as np
import pytest
import torch

from bert_core.errors import UserError
from bert_core.settings import OptimizerSettings, TrainSettings
from bert_core.settings.options import resolve_settings
from tests.support.models import model_and_batch
from tests.support.training import CPU
from training.data.batch import Step
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.objectives.heads import Pretrainer
from training.objectives.masked_lm import pretraining_runner
from training.optim.optimizer import learning_rate_at, make_optimizer


def test_lamb_follows_a_plain_statement_of_its_formula():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.LayerNorm(4), torch.nn.Linear(4, 3))
    torch.nn.init.zeros_(model[2].weight)  # a norm of zero
    optimizer = make_optimizer(model, OptimizerSettings(optimizer="lamb", learning_rate=0.05, weight_decay=0.1))
    expected = [weight.detach() for weight in copy.deepcopy(model).double().parameters()]
    means, squares = ([torch.zeros_like(weight) for weight in expected] for _ in range(2))

    for step in range(1, 21):
        for actual, weight, mean, square in zip(model.parameters(), expected, means, squares, strict=True):
            actual.grad = torch.randn_like(actual) * 10 ** (step % 3 - 5)
            mean.copy_(0.9 * mean + 0.1 * actual.grad.double())
            square.copy_(0.999 * square + 0.001 * actual.grad.double() ** 2)
            update = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-6)
            if weight.ndim > 1:
                update += 0.1 * weight
                update *= weight.norm() / update.norm() if weight.norm() else 1
            weight -= 0.05 * update
        optimizer.step()
        torch.testing.assert_close(list(model.parameters()), [weight.float() for weight in expected])


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({}, {0: 0.05, 19: 1, 20: 1, 60: 0.5, 99: 1 / 80}),
        ({"constant": 0.3}, {19: 1, 49: 1, 50: 1, 75: 0.5, 99: 1 / 50}),
        ({"warmup": 1}, {0: 0.01, 99: 1}),
        ({"constant": 0.8}, {9: 0.5, 99: 1}),
        ({"schedule": "cosine", "constant": 0.2}, {39: 1, 40: 1, 60: 0.75, 70: 0.5, 80: 0.25}),
        ({"schedule": "polynomial"}, {19: 1, 36: 0.8, 75: 0.5, 99: 0.1}),
        ({"schedule": "polynomial", "power": 2}, {50: 0.25}),
    ],
)
def test_schedules(options, rates):
    settings = OptimizerSettings(steps=100, learning_rate=2, **{"warmup": 0.2} | options)
    assert {step: learning_rate_at(step, settings) / 2 for step in rates} == pytest.approx(rates)
    assert all(0 < learning_rate_at(step, settings) <= 2 for step in range(100))


def test_warm_up_and_the_constant_part_must_fit_the_run():
    with pytest.raises(UserError, match="add up to more than 1"):
        resolve_settings("demo", ["train.warmup=0.5", "train.constant=0.6"])


@pytest.mark.parametrize("clip_norm", [None, 0.01, 1000])
@pytest.mark.parametrize("tied", [True, False])
def test_steps_on_a_cpu_are_those_of_torchs_own_clipping_and_adamw(tokenizer, clip_norm, tied):
    """Our steps clip within AdamW, and take a sparse gradient for tied embeddings. A large epsilon shows the scale."""
    ours, batch = model_and_batch("BertForMaskedLM", tokenizer)
    if not tied:
        ours.get_output_embeddings().weight = torch.nn.Parameter(ours.get_output_embeddings().weight.detach().clone())
    plain = Pretrainer(copy.deepcopy(ours))
    train = TrainSettings(steps=3, warmup=0, constant=1, learning_rate=0.1, epsilon=0.1, precision="fp32")
    train = train.model_copy(update={"clip_norm": clip_norm})
    step = Step.of([batch, batch], [(batch.masked_labels, None)] * 2, np.array(batch.lengths))
    optimizer, runner = make_optimizer(plain, train), pretraining_runner(ours, train, Ranks(CPU))[0]
    assert ours.get_input_embeddings().sparse is tied
    for result in runner.steps(Phase(train, lambda number: step)):
        (plain(batch)[0] / len(batch.masked_labels)).backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), clip_norm or torch.inf)
        optimizer.step()
        optimizer.zero_grad()
        torch.testing.assert_close(result.gradient_norm, norm, rtol=1e-4, atol=0)
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()))
