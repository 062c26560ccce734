"""How tokenized documents become training samples."""
