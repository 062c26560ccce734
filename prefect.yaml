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
    description: Every night at 02:00 UTC, a new model if anything is new, promoted if it is no worse. Paused at first.
    entrypoint: flows.pipeline.pipeline
    work_pool:
      name: bert-pipeline
    parameters:
      recipe: demo
      nightly: retrain
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - slug: nightly
        cron: "0 2 * * *"
        timezone: UTC
        active: false

  - name: prepare
    description: From raw text to balanced shards, which a later run of `full` finds done. It needs no GPU.
    entrypoint: flows.pipeline.pipeline
    work_pool:
      name: bert-pipeline
    parameters:
      recipe: demo
      until: balance
    schedules: []

  - name: evaluate
    description: The scores of any model on the tasks. What `full` has scored is not scored again.
    entrypoint: flows.evaluation.evaluation
    work_pool:
      name: bert-pipeline
    parameters: {}
    schedules: []

  - name: sweep
    description: One run for each combination of the given values, on shared data stages, and a table that ranks them.
    entrypoint: flows.sweep.sweep
    work_pool:
      name: bert-pipeline
    parameters:
      recipe: demo
    schedules: []
