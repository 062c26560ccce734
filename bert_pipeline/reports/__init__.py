"""What a run came to, and how that is told: the HTML report, the model card, and the comparison of two runs."""
