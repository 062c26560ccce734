"""The commands, with one module for each, grouped by what they work on."""
