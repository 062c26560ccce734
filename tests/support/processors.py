"""Processors that the machine running the tests may not be."""

from bert_core.hardware.processors import Cpu
from training.devices import precision

AVX512 = frozenset({"avx2", "avx512f"})
ZEN_3 = Cpu("AuthenticAMD", 25, frozenset({"avx2"}))
ZEN_4 = Cpu("AuthenticAMD", 25, AVX512 | {"avx512_bf16"})
ZEN_5 = ZEN_4._replace(family=26)
ICE_LAKE = Cpu("GenuineIntel", 6, AVX512)
COOPER_LAKE = Cpu("GenuineIntel", 6, AVX512 | {"avx512_bf16"})
SAPPHIRE_RAPIDS = Cpu("GenuineIntel", 6, AVX512 | {"avx512_bf16", "avx512_fp16", "amx_bf16"})
GRAVITON_2 = Cpu(flags=frozenset({"asimd"}))
GRAVITON_3 = Cpu(flags=frozenset({"asimd", "bf16"}))


def run_as(cpu, monkeypatch):
    """Training then makes that processor's choices, and this one emulates the units that it lacks."""
    monkeypatch.setattr(precision, "usable_cpu", lambda: cpu)
    monkeypatch.setattr(precision, "onednn_has", lambda number_type: True)
