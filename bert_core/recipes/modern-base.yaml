# ModernBERT-base's shape, tokenizer and optimiser settings on English Wikipedia, for GPUs.
corpus:
  sources: [wikipedia:en]
  heldout_fraction: 0.001
tokenizer:
  source: answerdotai/ModernBERT-base
samples:
  length: 1024
model:
  architecture: modernbert
  layers: 22
  hidden_size: 768
  dropout: 0
train:
  device: gpu
  tokens: 2e10
  batch_size: 512
  learning_rate: 8e-4
  warmup: 0.05
  constant: 0.75
  betas: [0.9, 0.98]
  mask_rate: 0.3
  detect_repeats: true
