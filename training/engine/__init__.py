"""The trainer, with its loop, its checkpoints and its workers."""
