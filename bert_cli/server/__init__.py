"""The embedded Prefect server, its deployments and its worker."""
