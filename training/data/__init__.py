"""How stored samples and labelled rows become batches."""
