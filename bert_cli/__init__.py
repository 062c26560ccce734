"""The `bert-pipeline` command."""
