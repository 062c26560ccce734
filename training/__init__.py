"""Trains, evaluates and exports models. Only `launch` imports Ray, and nothing here imports Prefect."""

import os

# By default OpenMP's idle threads spin for milliseconds, and a core that is shared makes a step ten times as slow.
# The variable is read when torch is first imported, here or in a worker that inherits it.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
