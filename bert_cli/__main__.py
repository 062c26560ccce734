"""Runs the command as `python -m bert_cli`, for launchers that take a module, as torchrun does."""

from bert_cli.main import main

main()
