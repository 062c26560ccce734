"""Scores trained models, on held-out text and on labelled tasks."""
