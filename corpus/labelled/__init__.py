"""Reads the labelled tasks that a model is fine-tuned and evaluated on."""
