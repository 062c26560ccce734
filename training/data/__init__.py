"""Turns stored samples and labelled rows into batches."""
