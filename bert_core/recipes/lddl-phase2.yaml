# LDDL's local example: Wikipedia as binned, masked pairs of 512, and on them the second phase of NVIDIA's BERT-large.
note: >-
  Give the first phase's model with --init-from, or lddl-phase2 starts from random weights.
  With train.mode=loader it only runs the loader, as LDDL's example does.
corpus:
  sources: [wikipedia:en]
  heldout_fraction: 0.001
tokenizer:
  source: google-bert/bert-base-uncased
samples:
  objective: mlm-nsp
  length: 512
  duplicates: 5
  static_masks: true
  bin_size: 64
  seed: 12345
balance:
  shards: 4096
model:
  size: large
  attention_dropout: 0.1
train:
  optimizer: lamb
  schedule: polynomial
  steps: 1563
  batch_size: 32768
  learning_rate: 4e-3
  warmup: 0.128
  precision: fp16
  seed: 12439
  checkpoint_every: 200
