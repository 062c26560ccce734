"""The GPU's path, as far as it can be run without one."""

import copy

import pytest
import torch
import transformers
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend

from bert_core.settings import OptimizerSettings
from bert_core.settings.options import resolve_settings
from corpus.samples.masking import Masker
from corpus.tokenizer.files import load_vocabulary
from tests.support.models import KINDS, assert_same_gradients, model_and_batch
from tests.support.prepared import train_job
from tests.support.training import CPU, changed, train
from training.data.batch import Capacity
from training.data.loader import MaskedSteps, SampleStream
from training.devices import fast_path
from training.devices.fast_path import first_correct
from training.devices.speedups import DEFAULT_SPEEDUPS
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.jobs import Start
from training.model.build import pretraining_model
from training.model.costs import RunSize, training_flops
from training.model.execution import Execution
from training.model.kernels import attention
from training.model.kernels.attention import (
    BucketedAttention,
    VariableLengthAttention,
    VariableLengthDropoutAttention,
)
from training.model.kernels.tiled_attention import TiledAttention
from training.model.sizes import ModelShape, fitting_tokens
from training.objectives import heads
from training.objectives.heads import Pretrainer

META = torch.device("meta")
MODERN = transformers.ModernBertConfig(hidden_size=128, num_attention_heads=2, num_hidden_layers=2)


def shape_of(config):
    return ModelShape.of(config.to_dict())


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        pytest.param("BertForPreTraining", VariableLengthAttention, marks=pytest.mark.slow),
        ("ModernBertForMaskedLM", VariableLengthAttention),
        ("RobertaForMaskedLM", VariableLengthDropoutAttention),
        pytest.param("DistilBertForMaskedLM", VariableLengthDropoutAttention, marks=pytest.mark.slow),
        pytest.param("MegatronBertForPreTraining", BucketedAttention, marks=pytest.mark.slow),
    ],
)
def test_steps_on_meta_read_no_value_break_no_graph_and_compile_once(tmp_path, kind, way, notices, monkeypatch):
    """A meta tensor has no values, so whatever would wait for a GPU raises here."""

    def cross_entropy(logits, labels, weight, ignore_index, reduction):
        """Spelled out, since on meta torch's own passes no gradient."""
        return torch.ops.aten.nll_loss_forward(logits.log_softmax(1), labels, weight, 2, ignore_index)[0]

    monkeypatch.setattr(heads, "cross_entropy", cross_entropy)
    dropouts = ["model.dropout=0.1", f"model.attention_dropout={0.1 * (way is VariableLengthDropoutAttention)}"]
    job = train_job(tmp_path, *KINDS[kind], "model.layers=4", "samples.length=128", *dropouts, documents=60)
    model = pretraining_model(job.settings, job.tokenizer.path, job.start).to(torch.bfloat16)
    compiler = CompileCounterWithBackend("aot_eager")
    pretrainer = Pretrainer(model, Execution(way, 64, recomputes=way is BucketedAttention, compiler=compiler))
    stream, settings = SampleStream(job.data[0].shards.files(), 0), OptimizerSettings(steps=6, optimizer="lamb")
    load = MaskedSteps(Masker(load_vocabulary(job.tokenizer.path), 0.15), Ranks(META), Capacity(512))
    load = load.in_fixed_shapes(stream.take(0, stream.rows), 16)

    runner = StepRunner(pretrainer, settings, Ranks(META), "fp32")
    steps = runner.steps(Phase(settings, lambda n: load(stream.take(16 * n, 16))))
    tokens, graphs = zip(*((result.lengths.sum(), compiler.frame_count) for result in steps), strict=True)
    assert len(set(tokens)) > 3
    assert [name for name, weight in model.named_parameters() if not runner.optimizer.state[weight]] == []
    assert not notices
    # Embeddings, a layer's two halves, the last layer's second half, the head, and ModernBERT's first layer
    assert set(graphs) == {6 if "Modern" in kind else 5}


@pytest.mark.slow
def test_a_run_compiled_by_inductor_has_the_losses_of_a_plain_one(tmp_path, notices):
    plain = train_job(tmp_path, "train.steps=6", "train.checkpoint_every=6", "train.heldout_every=6", documents=20)
    torch._dynamo.utils.counters.clear()
    compiled = train(changed(plain, "compiled", compile=True))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 5  # The last layer differs in both halves.
    assert not notices
    assert compiled["compiled"]
    assert compiled["curve"] == [pytest.approx(row, abs=1e-4) for row in train(plain)["curve"]]


@pytest.mark.parametrize("half", ["fw_compiler", "bw_compiler"])
def test_a_failing_compiler_costs_a_warning_and_nothing_else(tokenizer, notices, half):
    def fail(graph, inputs):
        raise RuntimeError("no C compiler")

    ours, batch = model_and_batch("BertForMaskedLM", tokenizer)
    plain = copy.deepcopy(ours)
    failing = Execution(compiler=aot_autograd(**{"fw_compiler": lambda graph, inputs: graph, half: fail}))
    for model, execution in ((ours, failing), (plain, Execution())):
        Pretrainer(model, execution)(batch).sum().backward()
    assert_same_gradients(ours, plain)
    assert not failing.is_compiled
    assert len(notices) == 3  # The embeddings and a layer's two halves. A CPU's masked-LM loss is never compiled.
    assert all("runs uncompiled" in notice for notice in notices)


def kernel(fault):
    """What `varlen_attn` is documented to do, or nearly."""

    def attend(query, key, value, starts, _, longest, __, window_size):
        places = torch.arange(len(query))
        rows = torch.bucketize(places, starts[1:], right=True)
        sees = rows[:, None] == rows
        if window_size != (-1, -1):
            sees &= (places[:, None] - places).abs() <= window_size[0] - (fault == "window")
        if fault == "gradient":
            key = key.detach() + 0 * key
        inputs = (tensor.transpose(0, 1) for tensor in (query, key, value))
        output = torch.nn.functional.scaled_dot_product_attention(*inputs, attn_mask=sees).transpose(0, 1)
        return output * torch.nan if fault == "nan" else output

    return attend


@pytest.mark.parametrize("fault", [None, "window", "gradient", "nan", "missing"])
def test_attention_that_differs_from_the_reference_is_passed_over(monkeypatch, notices, fault):
    if fault != "missing":  # the real one has no kernel for a CPU
        monkeypatch.setattr(attention, "varlen_attn", kernel(fault))
    chosen = first_correct([VariableLengthAttention, BucketedAttention], shape_of(MODERN), torch.bfloat16, CPU)
    assert chosen is (BucketedAttention if fault else VariableLengthAttention)
    assert len(notices) == bool(fault)


@pytest.mark.parametrize(
    ("capability", "precision", "dropout", "expected"),
    [
        ((9, 0), "bf16", 0, VariableLengthAttention),
        ((8, 0), "fp16", 0, VariableLengthAttention),
        ((9, 0), "bf16", 0.1, VariableLengthDropoutAttention),
        ((7, 5), "fp16", 0.1, BucketedAttention),
        ((9, 0), "tf32", 0, BucketedAttention),
        ((7, 5), "fp16", 0, BucketedAttention),
    ],
)
def test_attention_follows_the_card_and_never_drops_dropout(monkeypatch, capability, precision, dropout, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(fast_path, "attention_error", lambda *arguments: 0)
    shape = shape_of(transformers.BertConfig(attention_probs_dropout_prob=dropout))
    card = torch.device("cuda")
    assert fast_path.choose_attention(shape, precision, card, DEFAULT_SPEEDUPS) is expected
    without = fast_path.choose_attention(shape, precision, card, frozenset())
    assert without is (BucketedAttention if dropout else expected)
    assert fast_path.choose_attention(shape, precision, CPU, DEFAULT_SPEEDUPS) is TiledAttention


@pytest.mark.parametrize(
    ("recipe", "size", "compiles"),
    [
        ("demo", RunSize(1000, 2_048_000), False),
        ("bert-base", RunSize(100, 3_000_000), False),
        ("bert-base", RunSize(10_000, 10**9), True),
        ("bert-tiny", RunSize(10**6, 10**9), True),
    ],
)
def test_a_gpu_compiles_unasked_only_for_a_run_of_minutes(tokenizer, monkeypatch, recipe, size, compiles):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(Ranks, "from_first", lambda self, number: number)
    shape = shape_of(on_meta(tokenizer, recipe).config)
    assert fast_path.compiling_pays(shape, Ranks(torch.device("cuda")), size) is compiles
    assert not fast_path.compiling_pays(shape, Ranks(CPU), size)


def on_meta(tokenizer, recipe, *settings):
    with META:
        return pretraining_model(resolve_settings(recipe, list(settings)), tokenizer, Start())


@pytest.mark.parametrize(
    ("recipe", "vocabulary", "parameters"),
    [("bert-base", 30522, 110_106_428), ("bert-large", 30522, 336_226_108), ("modern-base", 50368, 149_655_232)],
)
def test_recipes_have_the_published_models_sizes(tokenizer, recipe, vocabulary, parameters):
    model = on_meta(tokenizer, recipe)
    lacking_words = (vocabulary - model.config.vocab_size) * (model.config.hidden_size + 1)
    assert model.num_parameters() + lacking_words == parameters


def test_the_largest_model_builds_on_meta_with_the_right_count(tokenizer):
    model = on_meta(tokenizer, "bert-1.5b")
    width, words = 1600, model.config.vocab_size
    layer = 12 * width**2 + 13 * width
    heads = 2 * (width**2 + width) + 2 * width + words + 2 * width + 2
    assert (type(model).__name__, model.config.num_attention_heads) == ("MegatronBertForPreTraining", 25)
    assert model.num_parameters() == (words + 512 + 2) * width + 48 * layer + 2 * width + heads
    assert round((model.num_parameters() + (30522 - words) * width) / 1e9, 2) == 1.53


def test_the_count_of_operations_is_torchs_own(tokenizer):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    model, batch = model_and_batch("BertForMaskedLM", tokenizer, "model.layers=24")
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        Pretrainer(model).logits(batch).sum().backward()
    ours = training_flops(shape_of(model.config), torch.tensor(batch.lengths).numpy(), 0.2)
    assert ours == pytest.approx(counter.get_total_flops(), rel=0.02)


def test_the_micro_batch_follows_memory_model_and_sharding(tokenizer):
    def tokens(recipe, gigabytes, *settings):
        train = resolve_settings(recipe, list(settings)).train
        return fitting_tokens(shape_of(on_meta(tokenizer, recipe).config), train, gigabytes << 30, 2, ranks=8)

    assert tokens("bert-base", 80) > tokens("bert-large", 80) > tokens("bert-large", 16) > 4096
    assert tokens("bert-1.5b", 40) < tokens("bert-1.5b", 40, "train.zero_stage=3")
    assert tokens("bert-1.5b", 40, "train.activation_checkpointing=true") > 5 * tokens("bert-1.5b", 40)
