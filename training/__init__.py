"""Model, loader, loop, checkpoints, evaluation, export, and the launch on Ray Train. No Prefect."""
