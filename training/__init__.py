"""Model, loader, loop, checkpoints, evaluation, export, and the launch on Ray Train. No Prefect."""

import os

# By default OpenMP's idle threads spin for milliseconds, and a core that is shared makes a step ten times as slow.
# It is read when torch is first imported, here or in a worker that inherits it.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
