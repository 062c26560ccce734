"""Filters leave documents out of training, and count what they dropped."""
