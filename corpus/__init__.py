"""Turns text sources into balanced shards of training samples. It imports neither Prefect nor torch."""
