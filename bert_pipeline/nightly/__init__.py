"""Nightly runs: the line of models, and the gate that decides which are promoted."""
