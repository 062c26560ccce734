import pytest

from bert_core.hardware.devices import Devices, Workers
from bert_core.settings import STAGES
from bert_core.settings.options import resolve_settings
from bert_pipeline.plan import estimates
from tests.support import processors as cpus
from training.jobs import Start


@pytest.mark.parametrize(
    ("cpu", "width", "overrides", "core_flops"),
    [
        (cpus.ZEN_3, 768, [], estimates.CORE_FLOPS),
        (cpus.ZEN_5, 768, [], estimates.BF16_CORE_FLOPS),
        (cpus.ZEN_5, 768, ["train.precision=fp32"], estimates.ONEDNN_CORE_FLOPS),
        (cpus.SAPPHIRE_RAPIDS, 768, [], estimates.BF16_CORE_FLOPS),
        (cpus.SAPPHIRE_RAPIDS, 128, [], estimates.CORE_FLOPS),
    ],
)
def test_the_estimated_rate_follows_the_path_that_training_takes(monkeypatch, cpu, width, overrides, core_flops):
    monkeypatch.setattr(estimates, "this_cpu", lambda: cpu)
    monkeypatch.setattr(estimates.os, "cpu_count", lambda: 4)
    settings = resolve_settings("bert-tiny", overrides)
    assert estimates._flops_per_second(settings, width, Workers(1), Devices()) == 4 * core_flops


def estimate_of(stages, *overrides, device="cpu"):
    settings, devices = resolve_settings("demo", overrides), Devices(device, 1, 80, 80 << 30)
    inputs = {"sources": [], "tokenizer": None, "start": Start(), "tasks": {}, "baselines": 0}
    return estimates.estimate(settings, stages, Workers(1, device), devices, **inputs, thorough=False)


def test_memory_on_a_cpu_counts_the_servers_that_share_it():
    """The demo's processes took 2.6 GB together, and its worker 0.77 GB."""
    assert estimate_of(["train"]).memory_bytes == pytest.approx(2.6e9, rel=0.1)
    assert estimate_of(["train"], "ray_address=auto").memory_bytes == pytest.approx(0.77e9, rel=0.1)
    assert estimate_of(["train"], device="cuda").memory_bytes < 1e9


def test_only_the_stages_that_will_run_count():
    assert estimate_of(STAGES).disk_bytes == 2 * estimate_of(["train"]).disk_bytes > 0
    assert estimate_of(["evaluate"]) == estimates.Estimates(None, 0, None, None, 0)
