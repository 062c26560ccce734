"""From sources to balanced shards. No Prefect, no torch."""
