"""The commands that check, start and serve the pipeline."""
