# The DeepSpeed job on EKS. Its HDF5 shards are given with --corpus, and its JSON with --set deepspeed=FILE.
corpus:
  sources: [wikipedia:en]
  heldout_fraction: 0.001
tokenizer:
  source: google-bert/bert-base-uncased
samples:
  objective: mlm-nsp
  length: 128
  duplicates: 5
  static_masks: true
  seed: 12345
model:
  architecture: megatron-bert
  size: 1.5b
  attention_dropout: 0.1
train:
  optimizer: lamb
  steps: 155000
  batch_size: 12288
  learning_rate: 1.5e-3
  warmup: 0.05
  constant: 0.25
  max_predictions: 20
  precision: bf16
  zero_stage: 1
  seed: 12439
