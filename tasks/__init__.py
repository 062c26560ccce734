"""One Prefect task for each stage: cache, retries and artifacts. No algorithms."""
