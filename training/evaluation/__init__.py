"""The ways in which a trained model is scored."""
