# BERT-large with NVIDIA's two phases of LAMB, for GPUs.
note: >-
  Unlike NVIDIA's recipe, bert-large has no attention dropout.
  To have it, set model.attention_dropout=0.1.
corpus:
  sources: [wikipedia:en]
  heldout_fraction: 0.001
tokenizer:
  source: google-bert/bert-base-uncased
samples:
  objective: mlm-nsp
  length: 128
  duplicates: 5
model:
  size: large
train:
  device: gpu
  optimizer: lamb
  schedule: polynomial
  steps: 7038
  batch_size: 65536
  learning_rate: 6e-3
  warmup: 0.2843
  max_predictions: 20
phase2:
  length: 512
  steps: 1563
  batch_size: 32768
  learning_rate: 4e-3
  warmup: 0.128
  max_predictions: 80
