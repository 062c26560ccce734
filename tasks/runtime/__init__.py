"""What the tasks need from Prefect while they run: retries, logs, artifacts, credentials and cancellation."""
