"""Finds, rates and locks the CPUs and GPUs that training can use. Nothing here imports torch."""
