"""Threads, child processes and temporary folders that stay tied to the run that made them."""
