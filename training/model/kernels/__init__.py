"""Faster replacements for single operations of an encoder."""
