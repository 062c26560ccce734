"""Functions that tests send to Ray's driver."""

import os

from bert_core.cluster.jobs import Job
from bert_core.cluster.parallel import map_parts


class GpuJob(Job):
    @property
    def gpus(self):
        return 1, 1


def processes_of_gpu_tasks(job: GpuJob):
    """Each task's process and the GPUs that it sees."""
    return map_parts(_look_around, range(3), "Looking", "tasks", gpu=True)


def _look_around(part):
    return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]
