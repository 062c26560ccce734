"""Tokenizers: importing, training and extending one, and encoding text with it."""
