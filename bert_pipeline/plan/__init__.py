"""What is decided, checked and estimated before a run does any work."""
