"""The processors and accelerators that there are to train on. Nothing here imports torch."""
