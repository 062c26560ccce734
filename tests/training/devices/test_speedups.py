"""The speed-ups for GPUs, on meta tensors and on a CPU, with stand-ins for the kernels that only a GPU has."""

from dataclasses import replace

import pytest
import torch
import transformers
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

from bert_core.errors import UserError
from bert_core.settings import OptimizerSettings, TrainSettings
from bert_core.settings.options import resolve_settings
from corpus.samples.masking import Masker
from corpus.tokenizer.files import load_vocabulary
from tests.support.models import KINDS, model_and_batch
from tests.support.prepared import train_job
from tests.support.training import CPU, changed, train
from training.data.batch import Capacity
from training.data.loader import MaskedSteps, SampleStream
from training.devices import fast_path
from training.devices.fast_path import choose_path, first_correct
from training.devices.speedups import DEFAULT_SPEEDUPS, possible_speedups
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.model.build import pretraining_model
from training.model.costs import RunSize
from training.model.execution import Execution
from training.model.families import architecture
from training.model.kernels import attention
from training.model.kernels.attention import BucketedAttention, VariableLengthDropoutAttention
from training.model.sizes import ModelShape
from training.objectives import heads
from training.objectives.heads import Pretrainer

META, CARD = torch.device("meta"), torch.device("cuda")
ON_ANY_DEVICE = ["joined-layers", "fused-projections", "less-filler"]


def flash_kernel(fault=None):
    """Does what torch's flash attention is documented to do, or nearly."""

    def attend(query, key, value, starts, _, longest, __, rate, *, window_size_left, **options):
        places = torch.arange(len(query))
        rows = torch.bucketize(places, starts[1:], right=True)
        sees = (rows[:, None] == rows) & (places - starts[rows] < longest)
        if window_size_left is not None:
            sees = sees & ((places[:, None] - places).abs() <= window_size_left)
        scores = query.transpose(0, 1).float() @ key.permute(1, 2, 0).float() / query.shape[2] ** 0.5
        weights = scores.masked_fill(~sees, -torch.inf).softmax(2)

        def dropped(rate):
            return weights * (torch.rand_like(weights) >= rate) / (1 if fault == "scale" else 1 - rate)

        kept = dropped({"no dropout": 0, "rate": 2 * rate}.get(fault, rate))
        if fault == "backward":
            kept = kept.detach() + (other := dropped(rate)) - other.detach()
        return [(kept @ value.transpose(0, 1).float()).transpose(0, 1).to(value.dtype)]

    return attend


@pytest.mark.parametrize("fault", [None, "no dropout", "rate", "scale", "backward", "missing"])
def test_a_kernel_with_faulty_dropout_is_passed_over(monkeypatch, notices, fault):
    if fault != "missing":  # The real one has no kernel for a CPU.
        monkeypatch.setattr(attention, "flash_attention", flash_kernel(fault))
    shape = ModelShape.of(transformers.BertConfig(hidden_size=128, num_attention_heads=2).to_dict())
    chosen = first_correct([VariableLengthDropoutAttention, BucketedAttention], shape, torch.bfloat16, CPU)
    assert chosen is (BucketedAttention if fault else VariableLengthDropoutAttention)
    assert len(notices) == bool(fault)


def traced_graphs(fault=None):
    """Stands in for `make_graphed_callables`. Like it, this fixes every shape and Python value, and reuses memory."""

    def capture(function, sample, allow_unused_input):
        weights = [number for number, each in enumerate(sample) if each.requires_grad]

        def both_passes(grad_losses, *inputs):
            losses = function(*inputs)
            return losses, torch.autograd.grad(losses, [inputs[at] for at in weights], grad_losses)

        graph, memory = make_fx(both_passes)(torch.ones(2), *sample), [torch.empty_like(sample[at]) for at in weights]

        class Replay(torch.autograd.Function):
            @staticmethod
            def forward(context, *inputs):
                context.inputs, context.state = sample if fault == "stale" else inputs, torch.get_rng_state()
                capture.replays += 1
                return graph(torch.ones(2), *context.inputs)[0]

            @staticmethod
            def backward(context, grad_losses):
                torch.set_rng_state(context.state)
                torch._foreach_copy_(memory, graph(grad_losses, *context.inputs)[1])
                return *[None] * weights[0], *(each.detach() for each in memory)

        return Replay.apply

    capture.replays = 0
    return capture


@pytest.mark.parametrize("fault", [None, "stale", "missing"])
def test_graphs_train_as_plain_passes_do_or_are_given_up(tmp_path, monkeypatch, notices, fault):
    monkeypatch.setattr(attention, "flash_attention", flash_kernel())
    capture = traced_graphs(fault)
    if fault != "missing":
        monkeypatch.setattr(torch.cuda, "make_graphed_callables", capture)
    job = train_job(tmp_path, "model.dropout=0.1", "model.attention_dropout=0.1", documents=40)
    stream, settings = SampleStream(job.data[0].shards.files(), 0), OptimizerSettings(steps=4, learning_rate=1e-2)
    load = MaskedSteps(Masker(load_vocabulary(job.tokenizer.path), 0.15), Ranks(CPU), Capacity(200))
    load = load.in_fixed_shapes(stream.take(0, stream.rows), 16)

    def load_step(number):
        """The last step has shapes that the graphs were not captured for."""
        return replace(load, has_fixed_shapes=number < 3)(stream.take(16 * number, 16))

    results = []
    for replays_graphs in (True, False):
        model = pretraining_model(job.settings, job.tokenizer.path, job.start)
        head = Pretrainer(model, Execution(VariableLengthDropoutAttention, vocabulary_multiple=64))
        runner = StepRunner(head, settings, Ranks(CPU), "fp32", replays_graphs=replays_graphs)
        results.append([(each.losses, each.gradient_norm) for each in runner.steps(Phase(settings, load_step))])
    torch.testing.assert_close(*results)
    micro_batches = sum(len(load_step(number).micro_batches) for number in range(3))
    assert micro_batches > 3
    assert capture.replays == {None: 2 + micro_batches, "stale": 2, "missing": 0}[fault]
    assert len(notices) == bool(fault)


@pytest.mark.parametrize("kind", ["BertForPreTraining", pytest.param("ModernBertForMaskedLM", marks=pytest.mark.slow)])
def test_joined_layers_on_batches_of_any_size_read_no_value_and_stop_compiling(tmp_path, kind, notices, monkeypatch):
    def cross_entropy(logits, labels, weight, ignore_index, reduction):
        """Spelled out, since on meta torch's own passes no gradient."""
        return torch.ops.aten.nll_loss_forward(logits.log_softmax(1), labels, weight, 2, ignore_index)[0]

    monkeypatch.setattr(heads, "cross_entropy", cross_entropy)
    torch.compiler.reset()
    job = train_job(tmp_path, *KINDS[kind], "model.layers=4", "samples.length=128", documents=60)
    model = pretraining_model(job.settings, job.tokenizer.path, job.start).to(torch.bfloat16)
    compiler, speedups = CompileCounterWithBackend("aot_eager"), {"fuses_projections": True, "joins_layers": True}
    execution = Execution(VariableLengthDropoutAttention, 64, compiler=compiler, rounds_shapes=True, **speedups)
    stream, settings = SampleStream(job.data[0].shards.files(), 0), OptimizerSettings(steps=6, optimizer="lamb")
    load = MaskedSteps(Masker(load_vocabulary(job.tokenizer.path), 0.15), Ranks(META), Capacity(10_000))
    runner = StepRunner(Pretrainer(model, execution), settings, Ranks(META), "fp32")
    steps = runner.steps(Phase(settings, lambda number: load(stream.take(0, 6 + 5 * number))))
    graphs = [compiler.frame_count for _ in steps]
    assert graphs[1] == graphs[-1]
    assert "between_attentions" in {function.__name__ for function in execution._compiled}
    assert not notices


def test_a_run_with_the_speedups_has_the_losses_of_a_plain_one(tmp_path, notices):
    plain = train_job(tmp_path, "train.steps=4", "train.checkpoint_every=4", "train.heldout_every=4", documents=20)
    fast = train(changed(plain, "fast", speedups=ON_ANY_DEVICE))
    assert not notices
    assert fast["curve"] == [pytest.approx(row, abs=1e-4) for row in train(plain)["curve"]]


@pytest.mark.parametrize("kind", ["BertForMaskedLM", "DistilBertForMaskedLM", "ModernBertForMaskedLM"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_sound_speedups_pass_their_check_and_leave_the_random_state(kind, precision, tokenizer, notices):
    config, state = model_and_batch(kind, tokenizer)[0].config, torch.get_rng_state()
    execution = choose_path(config, Ranks(CPU), TrainSettings(speedups=ON_ANY_DEVICE, precision=precision)).execution
    assert (execution.joins_layers, execution.fuses_projections, execution.rounds_shapes) == (True, True, True)
    assert torch.equal(torch.get_rng_state(), state)
    assert not notices


def test_a_speedup_that_computes_something_else_is_left_out(tokenizer, monkeypatch, notices):
    linear = architecture.linear
    monkeypatch.setattr(architecture, "linear", lambda hidden, weight, bias: linear(hidden, weight.flip(0), bias))
    config = model_and_batch("BertForMaskedLM", tokenizer)[0].config
    assert not choose_path(config, Ranks(CPU), TrainSettings(speedups="fused-projections")).execution.fuses_projections
    (notice,) = notices
    assert "The speed-up fused-projections differs from the reference" in notice


@pytest.mark.parametrize(
    ("settings", "device", "left_out"),
    [
        ({}, CARD, []),
        ({}, CPU, ["cuda-graphs"]),
        ({"zero_stage": 2}, CARD, ["cuda-graphs", "joined-layers"]),
        ({"activation_checkpointing": True}, CARD, ["cuda-graphs", "joined-layers"]),
        ({"precision": "fp8"}, CARD, ["fused-projections"]),
    ],
)
def test_a_speedup_that_cannot_work_is_left_out_by_name(settings, device, left_out, notices):
    asked = ["cuda-graphs", "joined-layers", "fused-projections"]
    train = TrainSettings(speedups=asked, **settings)
    assert possible_speedups(train, train.precision or "bf16", device) == set(asked) - set(left_out)
    assert [name for name in asked if any(name in notice for notice in notices)] == left_out


def test_graphs_are_left_out_by_name_for_mean_pooling(notices):
    assert not possible_speedups(TrainSettings(speedups="cuda-graphs"), "bf16", CARD, pools_by_mean=True)
    assert "pools by the mean" in notices[0]


def test_speedups_change_no_key_and_a_misspelt_one_is_refused():
    plain, fast = (resolve_settings("demo", each).train for each in ([], ["train.speedups=[less-filler]"]))
    assert (fast.speedups, fast.keyed()) == (["less-filler"], plain.keyed())
    with pytest.raises(UserError, match=r"'cuda-graphs'.*, not 'cuda-graph'"):
        resolve_settings("demo", ["train.speedups=cuda-graph"])


@pytest.mark.parametrize("is_asked", [False, True])
def test_fine_tuning_compiles_only_if_that_is_asked_for_and_pays(tokenizer, monkeypatch, is_asked):
    monkeypatch.setattr(fast_path, "COMPILER", "eager")
    monkeypatch.setattr(fast_path, "compiling_pays", lambda shape, ranks, size: bool(size and size.steps > 100))
    config = model_and_batch("BertForMaskedLM", tokenizer, "model.layers=1")[0].config
    train = TrainSettings(speedups=[*DEFAULT_SPEEDUPS, *["compiled-fine-tuning"] * is_asked])
    paths = [choose_path(config, Ranks(CPU), train, RunSize(steps, 10**6), fine_tunes=True) for steps in (10, 1000)]
    assert [bool(path.execution.compiler) for path in paths] == [False, is_asked]
