"""For launchers that take a module, as torchrun does."""

from bert_cli.main import main

main()
