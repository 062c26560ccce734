# The most that a CPU can learn in minutes: a tiny ModernBERT with tuned settings.
corpus:
  sources: [wikipedia:simple]
tokenizer:
  vocab_size: 8192
samples:
  length: 128
model:
  architecture: modernbert
  size: tiny
  dropout: 0
  local_attention: 16
  init_std: 0.06
train:
  tokens: 2e7
  batch_size: 16
  learning_rate: 3e-3
  warmup: 0.05
  constant: 0.45
  betas: [0.9, 0.98]
  mask_rate: 0.3
  detect_repeats: true
