"""Jobs that tests send to Ray's driver."""

import os
import time
from pathlib import Path

from bert_core import pause
from bert_core.cluster.jobs import Job
from bert_core.cluster.parallel import map_parts
from bert_core.errors import Paused
from bert_core.events import say


class GpuJob(Job):
    @property
    def gpus(self):
        return 1, 1

    def run(self):
        """Returns each task's process and the GPUs that it sees."""
        return map_parts(_look_around, range(3), "Looking", "tasks", gpu=True)


def _look_around(part):
    return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]


class EchoJob(Job):
    text: str

    def run(self):
        """Says the text, and returns it with the times at which the job began and ended."""
        began = time.time()
        say(self.text)
        time.sleep(0.3)
        return self.text, began, time.time()


class PausingJob(Job):
    """Has two parts, which wait for a request to pause. The second then takes a while to save its state."""

    folder: Path

    def run(self):
        return map_parts(self._wait_and_save, [0, 1], "Waiting", "parts", pause_through=self.mailbox)

    def _wait_and_save(self, part):
        (self.folder / f"began-{part}").touch()
        while not pause.is_requested():
            time.sleep(0.05)
        time.sleep(part)
        say(f"Saved part {part}")
        raise Paused("Paused.")
