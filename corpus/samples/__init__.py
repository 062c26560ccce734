"""Turns tokenized documents into training samples."""
