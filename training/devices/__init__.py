"""What each device can do, and the fastest way to run a model on it."""
