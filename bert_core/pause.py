"""A request to stop at a point from which nothing is lost, as before a scheduler's time limit."""

import threading

requested = threading.Event()
"""Set by SIGUSR1 in the command's process, and by a job's mailbox in its workers."""
