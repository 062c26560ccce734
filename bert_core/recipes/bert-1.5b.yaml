# A pre-LN BERT of 1.5 billion parameters with Habana's schedule, for many GPUs.
note: >-
  Unlike Habana's recipe, bert-1.5b has no attention dropout.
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
  architecture: megatron-bert
  size: 1.5b
train:
  device: gpu
  zero_stage: 1
  optimizer: lamb
  steps: 155000
  batch_size: 12288
  learning_rate: 1.5e-3
  warmup: 0.05
  constant: 0.25
  max_predictions: 20
