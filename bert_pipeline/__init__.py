"""The parts of the pipeline that need no Prefect: plans, runs, results and reports."""
