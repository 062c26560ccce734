import pytest

from bert_core.hardware.devices import Devices, Workers
from bert_core.settings.options import resolve_settings
from bert_pipeline.plan import estimates
from tests.support import processors as cpus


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
