"""The metrics of the tasks, and the statistics that compare two models."""
