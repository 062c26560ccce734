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
train:
  steps: 1000
  batch_size: 32
  learning_rate: 3e-3
  betas: [0.9, 0.98]
  mask_rate: 0.3
evaluate:
  seeds: 1
  epochs: 2
