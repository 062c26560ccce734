"""The Prefect flows: the pipeline, the evaluation of any model, and the sweep."""
