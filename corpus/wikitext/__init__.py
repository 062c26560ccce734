"""Wikitext becomes prose with no holes: what cannot be rendered takes its sentence or its bracket with it."""
