"""Reads the files in a ZIP or tar archive, within limits, and without ever writing one under its own name."""
