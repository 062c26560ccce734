"""A machine that seems to have GPUs. Only torch's answer to the probe is made up."""

import uuid
from contextlib import contextmanager

import pytest

from bert_core.hardware import devices as hardware


@contextmanager
def machine_with_gpus(visible):
    """`visible` is the user's CUDA_VISIBLE_DEVICES. Yields the UUIDs, which are new so that tests share no lock."""
    uuids = [str(uuid.uuid4()) for _ in visible.split(",")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", visible)
        patch.setattr(hardware, "_probe_here", lambda: (hardware.Devices("cuda", len(uuids), 80, 80 << 30), uuids))
        yield uuids
