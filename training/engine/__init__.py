"""The trainer and its parts. Start reading at `trainer.py`, which holds the loop."""
