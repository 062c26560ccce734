"""The commands that work on earlier runs."""
