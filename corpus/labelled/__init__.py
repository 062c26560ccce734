"""The labelled tasks that a model is evaluated on."""
