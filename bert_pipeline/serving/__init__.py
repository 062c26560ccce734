"""Hands a finished model on: into a folder to serve from, or to the Hub."""
