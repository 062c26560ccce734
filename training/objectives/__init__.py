"""What a model can be trained to do. An objective gives the trainer batches, losses and scores."""
