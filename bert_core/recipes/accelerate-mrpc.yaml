# The Kubeflow example, which fine-tunes a published model on MRPC: 16 pairs for each of its 8 processes.
model:
  init_from: google-bert/bert-base-cased
train:
  mode: finetune
  epochs: 3
  batch_size: 128
  learning_rate: 2e-5
  warmup: 0.145  # 100 of 690 single-process batches
  epsilon: 1e-8
  clip_norm: null
  precision: fp16
  seed: 42
  keep_checkpoints: 3
