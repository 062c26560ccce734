"""The commands that work on a trained model."""
