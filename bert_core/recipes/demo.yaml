# A tiny ModernBERT on the documentation inside the Python installation: a few minutes, with no network.
corpus:
  sources: [python:docs]
  heldout_fraction: 0.1
tokenizer:
  vocab_size: 4096
samples:
  length: 64
model:
  architecture: modernbert
  layers: 2
  hidden_size: 128
  dropout: 0
  local_attention: 16
  init_std: 0.06
train:
  steps: 800
  batch_size: 32
  learning_rate: 3e-3
  betas: [0.9, 0.98]
  mask_rate: 0.3
evaluate:
  tasks: [word-order]
  baselines: [start]
  seeds: 1
  epochs: 4
