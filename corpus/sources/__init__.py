"""Resolves the sources that a user names to files, and fetches them."""
