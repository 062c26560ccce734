"""The logs that training writes for other programs to read."""
