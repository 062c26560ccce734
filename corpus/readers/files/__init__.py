"""How a user's file is opened, verified, decompressed and decoded."""
