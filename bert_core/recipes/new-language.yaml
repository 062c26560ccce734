# Gives an existing encoder a vocabulary for your language, and adapts it: --init-from MODEL --corpus TEXT.
corpus:
  heldout_fraction: 0.05
tokenizer:
  relearn: true
  lowercase: false
  min_count: 10
samples:
  length: 128
model:
  init_from: FacebookAI/xlm-roberta-base
train:
  epochs: 3
  min_tokens: 1e7
  batch_size: 32
  learning_rate: null
  warmup: 0.06
  betas: [0.9, 0.98]
  mask_rate: 0.3
  export: best
  start_share: 0.4
