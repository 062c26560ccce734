"""Imports, trains and extends tokenizers, and encodes text with them."""
