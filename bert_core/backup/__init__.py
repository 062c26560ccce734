"""Copies runs and checkpoints to S3 or to a folder, and brings them back."""
