# Continues pre-training an existing encoder on your text: --recipe adapt --init-from MODEL --corpus TEXT.
corpus:
  sources: [python:docs]
  heldout_fraction: 0.05
samples:
  length: 256
model:
  init_from: answerdotai/ModernBERT-base
train:
  epochs: 3
  min_tokens: 1.5e7
  batch_size: 32
  learning_rate: null
  warmup: 0.06
  betas: [0.9, 0.98]
  export: best
  start_share: 0.4
