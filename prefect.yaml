# The flow is imported from the installed package, so there is no code to build, push or pull.
name: bert-pipeline
prefect-version: 3.9.8
build: []
push: []
pull: []

deployments:
  - name: full
    description: The whole pipeline, from raw text to a backed-up model. What is already done is not done again.
    entrypoint: flows.pipeline.pipeline
    work_pool:
      name: bert-pipeline
    parameters:
      recipe: demo
    schedules: []

  - name: nightly
    description: The whole pipeline, every night at 02:00 UTC. Paused until its schedule is switched on.
    entrypoint: flows.pipeline.pipeline
    work_pool:
      name: bert-pipeline
    parameters:
      recipe: demo
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - slug: nightly
        cron: "0 2 * * *"
        timezone: UTC
        active: false
