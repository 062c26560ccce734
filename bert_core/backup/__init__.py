"""Backing a run up to S3 or a folder, and restoring it."""
