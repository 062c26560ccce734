"""Unpadded forward passes over transformers' own modules.

The weights stay in transformers' classes, so initialisation, loading and export are theirs. Only the path through
them is ours: it runs on concatenated real tokens, and computes last what the loss needs and nothing more.
"""
