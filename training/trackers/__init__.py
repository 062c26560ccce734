"""Trackers write training's curves and logs for other programs to read."""
