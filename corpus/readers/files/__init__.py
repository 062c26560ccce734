"""Opens, verifies, decompresses and decodes a user's file."""
