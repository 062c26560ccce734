# BERT-base on English Wikipedia, for GPUs.
note: >-
  Unlike the original BERT, bert-base has no attention dropout.
  To have it, set model.attention_dropout=0.1.
corpus:
  sources: [wikipedia:en]
  heldout_fraction: 0.001
tokenizer:
  source: google-bert/bert-base-uncased
samples:
  objective: mlm-nsp
  length: 512
  duplicates: 2
model:
  architecture: bert
  layers: 12
  hidden_size: 768
  dropout: 0.1
  attention_dropout: 0
train:
  device: gpu
  steps: 250000
  batch_size: 256
  learning_rate: 1e-4
  warmup: 0.04
