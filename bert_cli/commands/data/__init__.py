"""Holds the commands that work on text and shards."""
