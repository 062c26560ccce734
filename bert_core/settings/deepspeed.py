"""Translates a DeepSpeed config into settings. A warning names each key that cannot be honoured."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.recipes import MAX_RECIPE_BYTES
from bert_core.settings import Settings

_BATCH, _MICRO_BATCH, _ACCUMULATION = (
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
)
_RENAMED = {
    _BATCH: "train.batch_size",
    "zero_optimization.stage": "train.zero_stage",
    "optimizer.params.lr": "train.learning_rate",
    "optimizer.params.betas": "train.betas",
    "optimizer.params.eps": "train.epsilon",
    "optimizer.params.weight_decay": "train.weight_decay",
    "seed": "train.seed",
}
_PRECISIONS = {"bf16.enabled": "bf16", "bfloat16.enabled": "bf16", "fp16.enabled": "fp16"}
_OPTIMIZERS = {"adam": "adamw", "adamw": "adamw", "lamb": "lamb", "muon": "muon"}
_SCHEDULES = {"warmupdecaylr": "linear", "warmupcosinelr": "cosine", "warmuplr": "linear"}
_HONOURED_ALREADY = {
    "steps_per_print": 10,
    "zero_allow_untested_optimizer": True,
    "wall_clock_breakdown": False,
    "optimizer.params.adam_w_mode": True,
    "optimizer.params.bias_correction": True,
    "scheduler.params.warmup_type": "linear",
    "scheduler.params.warmup_min_lr": 0,
    "fp16.loss_scale": 0,
}
"""With these values, these keys describe what training does anyway."""


def overrides_from(file: Path, others: Settings) -> dict[str, Any]:
    """Returns the config's values by the names of our settings.

    DeepSpeed's counts are converted with the length, the steps and the workers in the run's other settings.
    Each helper removes the keys that it has translated from `config`, so that the rest can be named in the warning.
    """
    config = _read(file)
    is_precision_auto = any(config.get(key) == "auto" for key in _PRECISIONS)
    config = {key: value for key, value in config.items() if value != "auto"}  # those are left to the recipe
    try:
        values = (
            _batch(config, others)
            | _precision(config, is_precision_auto)
            | _optimizer(config)
            | _schedule(config, others)
        )
        values |= _tensorboard(config, file.parent)
    except ValueError as error:
        raise UserError(f"In {file}, {error}.") from None
    values |= {name: config.pop(key) for key, name in _RENAMED.items() if key in config}
    if left := [
        key for key, value in config.items() if key not in _HONOURED_ALREADY or _HONOURED_ALREADY[key] != value
    ]:
        warn(f"These keys of {file} cannot be honoured, and have no effect: {', '.join(left)}.")
    return values


def _batch(config: dict[str, Any], others: Settings) -> dict[str, Any]:
    total, micro, accumulation = (_count(config, key) for key in (_BATCH, _MICRO_BATCH, _ACCUMULATION))
    workers = others.train.workers
    if micro and not total:
        if not workers:
            raise ValueError(f"there is no {_BATCH}, so the batch depends on the workers. Give --workers")
        total = micro * (accumulation or 1) * workers
    if accumulation and total and workers and not micro:
        micro = -(-total // (accumulation * workers))
    elif accumulation and (not micro or (workers and total != micro * accumulation * workers)):
        config[_ACCUMULATION] = accumulation  # it cannot be honoured, so the warning is to name it
    values = {"train.batch_size": total, "train.micro_batch_tokens": micro and micro * others.samples.length}
    return {name: value for name, value in values.items() if value}


def _precision(config: dict[str, Any], is_auto: bool) -> dict[str, Any]:
    given = {precision: _switch(config, key) for key, precision in _PRECISIONS.items() if key in config}
    if len(enabled := [precision for precision, is_on in given.items() if is_on]) > 1:
        raise ValueError("bf16 and fp16 are both enabled. Keep one")
    return {"train.precision": enabled[0] if enabled else "fp32"} if enabled or (given and not is_auto) else {}


def _optimizer(config: dict[str, Any]) -> dict[str, Any]:
    values = {}
    if "gradient_clipping" in config:
        values["train.clip_norm"] = config.pop("gradient_clipping") or None
    if kind := config.pop("optimizer.type", None):
        if str(kind).lower() not in _OPTIMIZERS:
            raise ValueError(f"optimizer.type {kind} cannot be honoured. Choose Adam, AdamW, Lamb or Muon")
        values["train.optimizer"] = _OPTIMIZERS[kind.lower()]
    return values


def _schedule(config: dict[str, Any], others: Settings) -> dict[str, Any]:
    if (kind := str(config.get("scheduler.type")).lower()) not in _SCHEDULES:
        return {}
    del config["scheduler.type"]
    # DeepSpeed's default warm-up is logarithmic and ours is linear, so the warning must name this key.
    config.setdefault("scheduler.params.warmup_type", "log")
    total = _count(config, "scheduler.params.total_num_steps")
    values: dict[str, Any] = {"train.schedule": _SCHEDULES[kind]} | ({"train.steps": total} if total else {})
    warmup = others.train.warmup
    has_steps = total or not (others.train.tokens or others.train.epochs)  # Otherwise the steps depend on the data.
    if has_steps and (steps := _count(config, "scheduler.params.warmup_num_steps", least=0)) is not None:
        warmup = min(1, steps / (total or others.train.steps))
    if "scheduler.params.warmup_max_lr" in config:  # it overrides the optimiser's own
        config["optimizer.params.lr"] = config.pop("scheduler.params.warmup_max_lr")
    return values | {"train.warmup": warmup, "train.constant": 1 - warmup if kind == "warmuplr" else 0}


def _tensorboard(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    path, name = config.pop("tensorboard.output_path", ""), config.pop("tensorboard.job_name", "DeepSpeedJobName")
    is_enabled = _switch(config, "tensorboard.enabled")
    if not (isinstance(path, str) and isinstance(name, str)):
        raise ValueError("tensorboard.output_path and tensorboard.job_name must be text")
    if "://" in path:
        raise ValueError("tensorboard.output_path must be a folder")
    return {"train.tensorboard_dir": str(folder / Path(path, name).expanduser())} if is_enabled and path else {}


def _count(config: dict[str, Any], key: str, least: int = 1) -> int | None:
    value = config.pop(key, None)
    if value is not None and not (type(value) in (int, float) and value >= least and value % 1 == 0):
        raise ValueError(f"{key} must be a whole number, {least} or more")
    return None if value is None else int(value)


def _switch(config: dict[str, Any], key: str) -> bool:
    if not isinstance(value := config.pop(key, False), bool):
        raise ValueError(f"{key} must be true or false, with no quotes")
    return value


def _read(file: Path) -> dict[str, Any]:
    """Returns the config's values by their dotted names."""

    def flat(pairs: tuple[tuple[str, Any], ...], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, value in pairs:
            yield from flat(value, f"{prefix}{key}.") if isinstance(value, tuple) else [(prefix + key, value)]

    if not file.is_file() or file.stat().st_size > MAX_RECIPE_BYTES:
        raise UserError(f"There is no DeepSpeed config at {file}: no file, or one over 1 MiB.")
    try:
        root = json.loads(file.read_bytes(), object_pairs_hook=tuple)
        if not isinstance(root, tuple):
            raise ValueError("it holds no object")
        pairs = list(flat(root))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is no DeepSpeed config in plain JSON: {error}. Mend it.") from None
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise UserError(f"In {file}, {key} is set twice. Remove one.")
        values[key] = value
    return values
