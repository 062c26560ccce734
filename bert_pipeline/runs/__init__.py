"""The runs in a workspace."""
