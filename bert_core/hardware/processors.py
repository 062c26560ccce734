"""How fast each kind of CPU and GPU multiplies matrices. Importing this loads no torch.

The choices rest on what a processor is, and never on a timing. So one machine always takes the same path, and a
resumed run repeats an unbroken one bit for bit.
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple, Self

ZEN_5 = 26
"""This is AMD's first CPU family with full-width AVX-512 units, of which MKL uses only half.

On one such core, a large product ran at 72 GFLOP/s on MKL, 141 on oneDNN, and 320 to 360 in bf16.
"""
NARROWEST_FOR_ONEDNN = 128
"""In a narrower model, the cost of each call to oneDNN outweighs the product itself."""


class Cpu(NamedTuple):
    vendor: str = ""
    family: int = 0
    flags: frozenset[str] = frozenset()
    """These are the instruction sets, under Linux's names."""

    @classmethod
    def of(cls, cpuinfo: str) -> Self:
        """Reads the text of `/proc/cpuinfo`, from x86 or Arm."""
        facts = dict(re.findall(r"^(\w[\w ]*?)[ \t]*:[ \t]*(.*)$", cpuinfo, re.MULTILINE))
        flags = facts.get("flags") or facts.get("Features", "")
        return cls(facts.get("vendor_id", ""), int(facts.get("cpu family", 0)), frozenset(flags.split()))

    @property
    def is_zen_5_or_later(self) -> bool:
        return self.vendor == "AuthenticAMD" and self.family >= ZEN_5

    def gains_from_bf16(self, width: int) -> bool:
        """Tells whether a model of this hidden size trains faster in bf16.

        Conversions cost in proportion to the width, and products to its square. So the less that a processor's bf16
        units gain over its fp32 ones, the wider the model has to be.
        """
        if "amx_bf16" in self.flags:
            return width >= 256
        if "avx512_bf16" not in self.flags:
            return "bf16" in self.flags and width >= 512  # This is Arm's flag.
        if self.vendor == "AuthenticAMD":
            return width >= (128 if self.is_zen_5_or_later else 256)
        # Xeons with AVX-512 fp16 were built to run bf16 on AMX. Where a host hides that, fp32 is the safe choice.
        return "avx512_fp16" not in self.flags and width >= 512

    def gains_from_onednn(self, width: int) -> bool:
        """Tells whether a model of this hidden size trains faster in fp32 on oneDNN than on torch's default library."""
        return self.is_zen_5_or_later and "avx512f" in self.flags and width >= NARROWEST_FOR_ONEDNN


def this_cpu() -> Cpu:
    return Cpu.of(Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else Cpu()


class Gpu(NamedTuple):
    name: str
    """The name that the driver gives contains this as whole words."""
    capability: int
    teraflops: int
    """This is NVIDIA's figure for dense 16-bit products."""


GPUS = [
    Gpu("B200", 100, 2250),
    Gpu("H100", 90, 989),
    Gpu("H100 NVL", 90, 835),
    Gpu("H100 PCIe", 90, 756),
    Gpu("H200", 90, 989),
    Gpu("H200 NVL", 90, 835),
    Gpu("GH200", 90, 989),
    Gpu("L40S", 89, 362),
    Gpu("L4", 89, 121),
    Gpu("A40", 86, 150),
    Gpu("A10", 86, 125),
    Gpu("A100", 80, 312),
    Gpu("T4", 75, 65),
    Gpu("V100", 70, 125),
    Gpu("V100S", 70, 130),
]
"""The first card of each capability stands for the others where only the capability is known."""
USUAL_GPU = "A100"
GPU_UTILISATION = 0.35
"""Training is taken to reach this share of a card's peak."""


def peak_flops_of(name: str) -> float | None:
    """Returns the peak of the card with this name, or None if the card is unknown or is a MIG slice of one."""
    cards = [card for card in GPUS if re.search(rf"\b{card.name}\b", name) and " MIG " not in name]
    return 1e12 * max(cards, key=lambda card: len(card.name)).teraflops if cards else None


def likely_gpu_flops(capability: int) -> float:
    """Guesses the rate at which a card of this capability trains. One that the table lacks is taken for an A100."""
    alike = [card for card in GPUS if card.capability == capability] or [c for c in GPUS if c.name == USUAL_GPU]
    return GPU_UTILISATION * 1e12 * alike[0].teraflops
