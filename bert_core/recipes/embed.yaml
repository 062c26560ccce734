# Trains an embedder for search, on your text or your pairs: --recipe embed --init-from MODEL --corpus TEXT.
samples:
  objective: contrastive
  length: 512
model:
  init_from: answerdotai/ModernBERT-base
train:
  epochs: 1
  min_tokens: 2e7
  batch_size: 64
  learning_rate: null
  warmup: 0.06
  betas: [0.9, 0.98]
  export: last
evaluate:
  tasks: []
