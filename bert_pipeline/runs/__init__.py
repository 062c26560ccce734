"""Works on the earlier runs in a workspace: lists them, finds their models, and frees their disk space."""

from bert_pipeline.runs.stored_run import StoredRun, list_runs, load_run

__all__ = ["StoredRun", "list_runs", "load_run"]
