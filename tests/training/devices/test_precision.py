"""The choice of precision and matrix library, and that no choice changes more than the rounding."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from bert_core.hardware import processors
from bert_core.settings import OptimizerSettings, TrainSettings
from corpus.shards import NEXT_SENTENCE_LABEL
from corpus.tokenizer.files import load_vocabulary
from tests.support import processors as cpus
from tests.support.models import KINDS, in_small_blocks, model_and_batch, random_rows, with_telling_weights
from tests.support.prepared import train_job
from tests.support.training import CPU, changed, interrupt, train, weights
from training.data.batch import Batch, Step
from training.devices import capabilities as devices
from training.devices import precision
from training.devices.fast_path import choose_path
from training.devices.precision import autocast, choose_arithmetic
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.model.kernels.onednn import use_onednn
from training.objectives.heads import Classifier, Pretrainer
from training.optim.loss_scale import LossScaler

ALONE = Ranks(CPU)
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This torch has no oneDNN.")


@pytest.fixture
def as_zen_5(monkeypatch):
    """It takes the tests' narrow models for wide ones."""
    cpus.run_as(cpus.ZEN_5, monkeypatch)
    monkeypatch.setattr(processors, "NARROWEST_FOR_ONEDNN", 0)


@pytest.mark.parametrize(
    ("cpu", "widths_in_bf16", "has_fp32_on_onednn"),
    [
        (cpus.ZEN_3, [], False),
        (cpus.ZEN_4, [256, 768], False),
        (cpus.ZEN_5, [128, 256, 768], True),
        (cpus.ICE_LAKE, [], False),
        (cpus.COOPER_LAKE, [768], False),
        (cpus.SAPPHIRE_RAPIDS, [256, 768], False),
        (cpus.GRAVITON_2, [], False),
        (cpus.GRAVITON_3, [768], False),
    ],
)
def test_the_choice_follows_the_processor_and_the_width(monkeypatch, cpu, widths_in_bf16, has_fp32_on_onednn):
    cpus.run_as(cpu, monkeypatch)
    for width in (64, 128, 256, 768):
        assert choose_arithmetic(None, width, ALONE)[0] == ("bf16" if width in widths_in_bf16 else "fp32")
        asked, library = choose_arithmetic("fp32", width, ALONE)
        assert (asked, library == "oneDNN") == ("fp32", has_fp32_on_onednn and width >= 128)


@pytest.mark.parametrize(
    ("has_kernels", "has_amx", "expected"), [(True, True, "bf16"), (True, False, "fp32"), (False, True, "fp32")]
)
def test_units_that_torch_or_the_system_cannot_use_do_not_count(monkeypatch, has_kernels, has_amx, expected):
    monkeypatch.setattr(devices, "this_cpu", lambda: cpus.SAPPHIRE_RAPIDS)
    monkeypatch.setattr(devices, "onednn_has", lambda number_type: has_kernels)
    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: has_amx)
    assert choose_arithmetic(None, 768, ALONE)[0] == expected


@pytest.mark.parametrize(("other", "expected"), [(cpus.SAPPHIRE_RAPIDS, "bf16"), (cpus.ZEN_3, "fp32")])
def test_ranks_on_different_processors_agree(monkeypatch, other, expected):
    votes, choices = [], []
    for all_reduce in (lambda mine: votes.append(mine.clone()), lambda mine: mine.copy_(sum(votes))):
        monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
        for rank, cpu in enumerate([cpus.ZEN_5, other]):
            cpus.run_as(cpu, monkeypatch)
            choices.append(choose_arithmetic(None, 768, Ranks(CPU, rank, 2)))
    assert choices[2] == choices[3]
    assert choices[2][0] == expected


@pytest.mark.parametrize(("capability", "expected"), [((6, 1), "fp32"), ((7, 5), "fp16"), ((9, 0), "bf16")])
def test_a_card_takes_its_best_precision_whatever_the_cpu(monkeypatch, capability, expected):
    cpus.run_as(cpus.ZEN_5, monkeypatch)
    tensor = torch.tensor
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(precision.torch, "tensor", lambda values, dtype, device: tensor(values, dtype=dtype))
    assert choose_arithmetic(None, 768, Ranks(torch.device("cuda"))) == (expected, "cuBLAS")


class Products(TorchDispatchMode):
    """Notes each matrix product's operator, number type and shapes."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator.__name__.partition(".")[0]
        if name in ("mm", "addmm", "addmm_", "baddbmm_") or "linear" in name or "attention" in name:
            self.seen.add((name, arguments[1].dtype, *(each.shape for each in arguments[:3] if torch.is_tensor(each))))
        return operator(*arguments, **options or {})


def run(head, model, batch, asked):
    """Returns the losses on the chosen path, and the products that it took. The gradients are left in `model`."""
    path = choose_path(model.config, ALONE, TrainSettings(precision=asked))
    built = path.build(head, model)
    with Products() as products:
        with autocast(path.precision, CPU):
            losses = built(batch)
        losses.sum().backward()
    return losses, products.seen


def assert_follows_plain_fp32(head, model, batch, asked, tolerance):
    plain = copy.deepcopy(model)
    expected = head(plain)(batch)
    expected.sum().backward()
    losses, products = run(head, model, batch, asked)

    torch.testing.assert_close(losses, expected, rtol=tolerance / 5, atol=0)
    for (name, ours), theirs in zip(model.named_parameters(), plain.parameters(), strict=True):
        if not name.endswith(("key.bias", "k_lin.bias")):  # A softmax ignores that bias, so its gradient is noise.
            assert (ours.grad - theirs.grad).norm() <= tolerance * theirs.grad.norm(), name
    is_attention = {product: product[0] == "baddbmm_" or "attention" in product[0] for product in products}
    assert {product[1] for product in products if is_attention[product]} == {torch.float32}
    linear = {product[:2] for product in products if not is_attention[product]}
    if asked == "bf16":
        assert {number_type for _, number_type in linear} == {torch.bfloat16}
    else:
        assert {name for name, _ in linear} == {"_linear_pointwise", "mkldnn_linear_backward_weights"}


PATHS = pytest.mark.parametrize(
    ("asked", "tolerance"), [pytest.param("fp32", 1e-4, marks=needs_onednn), ("bf16", 0.05)]
)


@PATHS
@pytest.mark.parametrize("kind", KINDS)
def test_bf16_and_onednn_pretrain_with_fp32s_losses_and_gradients(
    kind, asked, tolerance, tokenizer, as_zen_5, monkeypatch
):
    in_small_blocks(monkeypatch)
    model, batch = model_and_batch(kind, tokenizer)
    if batch.sequence_labels is not None:  # With both labels, the pair head's gradient is what is left of cancelling.
        batch.sequence_labels.fill_(1)
    assert_follows_plain_fp32(Pretrainer, model, batch, asked, tolerance)


@PATHS
@pytest.mark.parametrize(("model_type", "options"), [("bert", {}), ("modernbert", {"classifier_pooling": "mean"})])
def test_bf16_and_onednn_fine_tune_with_fp32s_losses_and_gradients(
    model_type, options, asked, tolerance, tokenizer, as_zen_5
):
    vocabulary = load_vocabulary(tokenizer)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=vocabulary.size, pad_token_id=0, **sizes, **options
    )
    model = with_telling_weights(transformers.AutoModelForSequenceClassification.from_config(config)).eval()
    batch = Batch.of(random_rows(vocabulary, pairs=True), NEXT_SENTENCE_LABEL)
    assert_follows_plain_fp32(Classifier, model, batch, asked, tolerance)


@needs_onednn
@pytest.mark.parametrize("rows", [(0,), (1,), (5,), (2, 3)])
@pytest.mark.parametrize(("outputs", "has_bias"), [(1, True), (7, False)])
def test_a_linear_layer_on_onednn_takes_any_shape(rows, outputs, has_bias):
    torch.manual_seed(0)
    plain, inputs = torch.nn.Linear(6, outputs, has_bias), torch.randn(*rows, 6, requires_grad=True)
    use_onednn(ours := copy.deepcopy(plain))
    results = [
        (output := layer(inputs), torch.autograd.grad(output.sum(), [inputs, *layer.parameters()]))
        for layer in (ours, plain)
    ]
    torch.testing.assert_close(*results)


def test_batches_of_nearly_one_size_give_onednn_the_same_shapes(tokenizer, as_zen_5):
    model, batch = model_and_batch("BertForMaskedLM", tokenizer)
    rows = random_rows(load_vocabulary(tokenizer), pairs=False)
    shapes = []
    for kept, masks in ((8, 50), (7, 60)):
        each = Batch.of(rows[:kept], "")
        each = type(each)(
            **vars(each) | {"masked_positions": torch.arange(masks), "masked_labels": batch.input_ids[:masks]}
        )
        products = run(Pretrainer, copy.deepcopy(model), each, "bf16")[1]
        shapes.append({product for product in products if product[1] == torch.bfloat16})
    assert shapes[0] == shapes[1] != set()


@needs_onednn
def test_a_run_records_its_path_repeats_exactly_and_resumes_on_the_other_kind_of_cpu(tmp_path, monkeypatch):
    settings = ["model.hidden_size=128", "train.steps=6", "train.checkpoint_every=3", "train.heldout_every=3"]
    job = train_job(tmp_path, *settings, "train.batch_size=8", "train.learning_rate=1e-3", documents=60)

    def on(first, then, name, **settings):
        own = changed(job, name, **settings)
        if first:
            cpus.run_as(first, monkeypatch)
            interrupt(own, 4)
        cpus.run_as(then, monkeypatch)
        result = train(own)
        assert result["resumed_from_step"] == (3 if first else 0)
        return own, result

    _, plain = on(None, cpus.ZEN_3, "plain")
    assert plain["heldout_loss"] < plain["curve"][0]["heldout_loss"] - 0.1
    for asked in (None, "fp32"):
        unbroken, result = on(None, cpus.ZEN_5, f"unbroken-{asked}", precision=asked)
        broken, _ = on(cpus.ZEN_5, cpus.ZEN_5, f"broken-{asked}", precision=asked)
        torch.testing.assert_close(weights(broken), weights(unbroken), rtol=0, atol=0)
        path = [result[name] for name in ("precision", "matrix_library", "attention", "compiled")]
        assert path == [asked or "bf16", "oneDNN", "tiled", False]
    for first, then, ending in ((cpus.ZEN_5, cpus.ZEN_3, "fp32"), (cpus.ZEN_3, cpus.ZEN_5, "bf16")):
        _, result = on(first, then, f"into-{ending}")
        assert result["precision"] == ending
        assert plain["heldout_loss"] != result["heldout_loss"] == pytest.approx(plain["heldout_loss"], abs=0.01)


def test_fp16_keeps_a_micro_batchs_gradient_in_a_batch_of_millions_of_targets(tokenizer):
    model, batch = model_and_batch("BertForMaskedLM", tokenizer)
    step = Step([batch], torch.tensor([200_000_000, 0]), np.array(batch.lengths))
    gradients = []
    for each in ("fp32", "fp16"):
        runner = StepRunner(Pretrainer(copy.deepcopy(model)), OptimizerSettings(), ALONE, each)
        runner.accumulate(step)
        runner.scaler.unscale_(runner.optimizer)
        gradients.append(torch.cat([weight.grad.flatten() for weight in runner.model.parameters()]))
    assert (gradients[1] - gradients[0]).norm() < 0.005 * gradients[0].norm()


def test_a_checkpoints_loss_scale_is_kept_and_one_without_it_gets_its_own():
    stored, resumed = LossScaler("cpu"), LossScaler("cpu")
    assert stored.state_dict() == {}
    stored.start_from(torch.tensor([600, 32]), ranks=1)
    resumed.load_state_dict(stored.state_dict())
    for scaler in (stored, resumed, fresh := LossScaler("cpu")):
        scaler.start_from(torch.tensor([2_500_000, 32_768]), ranks=8)
    assert [scaler.get_scale() for scaler in (stored, resumed, fresh)] == [2**16, 2**16, 2**23]
