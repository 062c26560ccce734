"""The commands that work on text and shards."""
