"""The recipes that stand in for other systems' jobs, against the figures that those jobs publish."""

import codecs
import json

import pytest

from bert_core.errors import UserError
from bert_core.settings.options import resolve_settings

LAMB = {"train.optimizer": "lamb", "train.betas": (0.9, 0.999), "train.epsilon": 1e-6, "train.weight_decay": 0.01}
LAMB |= {"train.clip_norm": 1.0}
BERT = {"samples.objective": "mlm-nsp", "model.dropout": 0.1, "model.attention_dropout": 0.1, "train.mask_rate": 0.15}
LARGE = {"model.architecture": "bert", "model.layers": 24, "model.hidden_size": 1024, "model.head_count": 16}
PUBLISHED = {
    "lddl-phase2": BERT | LARGE | LAMB | {
        "corpus.sources": ["wikipedia:en"],
        "samples.length": 512, "samples.static_masks": True, "samples.bin_size": 64, "samples.duplicates": 5,
        "samples.short_probability": 0.1, "samples.seed": 12345, "balance.shards": 4096, "train.max_predictions": None,
        "train.steps": 1563, "train.batch_size": 4096 * 8, "train.learning_rate": 4e-3, "train.warmup": 0.128,
        "train.schedule": "polynomial", "train.power": 0.5, "train.precision": "fp16", "train.checkpoint_every": 200,
    },
    "nlpl-phase1": BERT | LAMB | {
        "samples.length": 128, "train.max_predictions": 20, "train.steps": 50_000, "train.warmup": 100 / 50_000,
        "train.batch_size": 64 * 16, "train.micro_batch_tokens": None, "train.learning_rate": 1e-4 * 16,
        "train.schedule": "polynomial", "train.power": 0.5, "train.precision": "fp16",
        "train.checkpoint_every": 1000, "train.log": "dllogger", "evaluate.tasks": [],
    },
    "deepspeed-1.5b": BERT | LAMB | {
        "model.architecture": "megatron-bert", "model.layers": 48, "model.hidden_size": 1600, "model.head_count": 25,
        "samples.length": 128, "train.max_predictions": 20, "train.steps": 155_000, "train.batch_size": 12_288,
        "train.micro_batch_tokens": None, "train.learning_rate": 0.0015, "train.warmup": 0.05,
        "train.constant": 0.25, "train.schedule": "linear", "train.precision": "bf16", "train.zero_stage": 1,
        "train.seed": 12439,
    },
    "intel-bert-large": BERT | LARGE | {
        "samples.length": 512, "train.max_predictions": 76, "train.optimizer": "adamw", "train.learning_rate": 5e-5,
        "train.batch_size": 16, "train.precision": "bf16", "train.steps": 10 + 10, "train.log": "intel",
        "model.init_from": None,
    },
    "accelerate-mrpc": {
        "model.init_from": "google-bert/bert-base-cased", "train.mode": "finetune", "evaluate.tasks": ["mrpc"],
        "train.epochs": 3, "train.batch_size": 16 * 8, "train.optimizer": "adamw", "train.learning_rate": 2e-5,
        "train.epsilon": 1e-8, "train.weight_decay": 0.01, "train.clip_norm": None, "train.schedule": "linear",
        "train.warmup": pytest.approx(100 / 690, abs=1e-3), "train.seed": 42, "train.precision": "fp16",
    },
}  # fmt: skip


def values(settings, names):
    return {name: getattr(getattr(settings, name.partition(".")[0]), name.partition(".")[2]) for name in names}


@pytest.mark.parametrize("recipe", PUBLISHED)
def test_a_recipe_is_the_published_job(recipe):
    assert values(resolve_settings(recipe), PUBLISHED[recipe]) == PUBLISHED[recipe]


def test_the_eks_jobs_own_json_changes_nothing_but_the_micro_batch_and_where_the_curves_go(real_data, notices):
    file = real_data / "formats/aws-do-eks/deepspeed_config_bert_1.5b.json"
    changes = ["train.tensorboard_dir=/efs-shared/tensorboard", f"train.micro_batch_tokens={16 * 128}"]
    expected = resolve_settings("deepspeed-1.5b", changes)
    assert resolve_settings("deepspeed-1.5b", f"deepspeed={file}").train == expected.train
    assert notices == []


def test_habanas_json_is_honoured_or_named_key_by_key(real_data, notices):
    train = resolve_settings("demo", f"deepspeed={real_data}/formats/habana/deepspeed_config_bert_5b_lans.json").train
    assert (train.zero_stage, train.micro_batch_tokens, train.tensorboard_dir) == (2, 32 * 64, None)
    assert notices[0].partition("no effect: ")[2].rstrip(".").split(", ") == [
        "steps_per_print",
        *(
            f"zero_optimization.{key}"
            for key in ("overlap_comm", "reduce_scatter", "contiguous_gradients", "reduce_bucket_size")
        ),
        "timers.throughput.enabled",
        "timers.throughput.synchronized",
    ]


def with_deepspeed(folder, config, *overrides, **options):
    text = config if isinstance(config, str) else json.dumps(config, indent=2)
    (folder / "ds.json").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    return resolve_settings("demo", [f"deepspeed={folder}/ds.json", *overrides], **options)


def test_a_deepspeed_config_lies_over_the_recipe_and_under_the_options(tmp_path, notices):
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 3,
        "gradient_clipping": 0,
        "fp16": {"enabled": True},
        "optimizer": {"type": "Lamb", "params": {"lr": 0.01, "betas": [0.8, 0.9], "weight_decay": "auto"}},
        "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_num_steps": 50, "total_num_steps": 200}},
        "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}},
    }
    expected = {
        "train.batch_size": 4 * 3 * 2, "train.clip_norm": None, "train.precision": "fp16", "train.optimizer": "lamb",
        "train.learning_rate": 0.5, "train.betas": (0.8, 0.9), "train.weight_decay": 0.01, "train.steps": 200,
        "train.warmup": 0.25, "train.zero_stage": 3,
    }  # fmt: skip
    assert values(with_deepspeed(tmp_path, config, "train.learning_rate=0.5", workers=2), expected) == expected
    assert notices[0].endswith("zero_optimization.offload_optimizer.device, scheduler.params.warmup_type.")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"train_micro_batch_size_per_gpu": 4}, "Give --workers"),
        ({"train_batch_size": "many"}, "train_batch_size must be a whole number"),
        ({"bf16": {"enabled": True}, "fp16": {"enabled": True}}, "both enabled"),
        ({"bf16": {"enabled": "false"}}, "true or false"),
        ({"optimizer": {"type": "OneBitAdam"}}, "OneBitAdam cannot be honoured"),
        ('{"seed": 1, "seed": 2}', "seed is set twice"),
        ('{"seed": 1,}', "plain JSON"),
        ("[]", "holds no object"),
    ],
)
def test_a_bad_deepspeed_config_is_explained(tmp_path, config, message):
    with pytest.raises(UserError, match=message):
        with_deepspeed(tmp_path, config)


def test_fine_tuning_refuses_what_it_would_pass_over():
    with pytest.raises(UserError, match=r"corpus\.sources is for pre-training"):
        resolve_settings("accelerate-mrpc", corpus=["text"])


def test_auto_leaves_the_precision_open_and_a_contradicting_accumulation_is_named(tmp_path, notices):
    config = {"bf16": {"enabled": "auto"}, "fp16": {"enabled": False}, "train_batch_size": 64}
    config |= {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 3}
    assert with_deepspeed(tmp_path, config, workers=2).train.precision is None
    assert notices[0].endswith("no effect: gradient_accumulation_steps.")


def test_a_warm_up_in_steps_is_named_as_ignored_if_the_runs_length_is_in_tokens(tmp_path, notices):
    config = {"scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 1000}}}
    settings = with_deepspeed(tmp_path, config, "train.tokens=1e9", "train.warmup=0.05")
    assert (settings.train.constant, "scheduler.params.warmup_num_steps" in notices[0]) == (0.95, True)
