import pytest

from bert_core.hardware.devices import UNKNOWN_CAPABILITY
from bert_core.hardware.processors import Cpu, likely_gpu_flops, peak_flops_of

X86 = "processor\t: 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 26\nflags\t\t: avx2 avx512f\npower management:\n\n"
ARM = "processor\t: 0\nBogoMIPS\t: 2100.00\nFeatures\t: asimd bf16\nCPU implementer\t: 0x41\nCPU architecture: 8\n\n"


def test_a_cpus_facts_are_read_on_x86_and_arm():
    assert Cpu.of(2 * X86) == ("AuthenticAMD", 26, {"avx2", "avx512f"})
    assert Cpu.of(2 * ARM) == ("", 0, {"asimd", "bf16"})
    assert Cpu.of("") == Cpu()


@pytest.mark.parametrize(
    ("name", "teraflops"),
    [
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA A100 80GB PCIe", 312),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA RTX A4000", None),
        ("NVIDIA T400", None),
        ("NVIDIA A10", 125),
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA H200 NVL", 835),
        ("NVIDIA L4", 121),
        ("NVIDIA L40S", 362),
        ("Tesla T4", 65),
        ("Tesla V100-SXM2-16GB", 125),
    ],
)
def test_a_card_has_its_own_peak_or_none(name, teraflops):
    assert peak_flops_of(name) == (teraflops and teraflops * 1e12)


def test_a_capability_that_the_table_lacks_is_taken_for_an_a100_and_not_for_the_next_lower_one():
    assert likely_gpu_flops(120) == likely_gpu_flops(UNKNOWN_CAPABILITY) == likely_gpu_flops(0) == likely_gpu_flops(80)
    assert likely_gpu_flops(100) / likely_gpu_flops(80) == pytest.approx(2250 / 312)
