# Intel's benchmark: --corpus DATASET_DIR --set train.output_dir=OUTPUT_DIR. Ten untimed steps, and ten timed ones.
note: >-
  As in Intel's benchmark, the "perplexity" in results.yaml is the last step's loss, and not its exponential.
tokenizer:
  source: google-bert/bert-base-uncased
samples:
  objective: mlm-nsp
  length: 512
model:
  size: large
  attention_dropout: 0.1
train:
  steps: 20
  batch_size: 16
  learning_rate: 5e-5
  warmup: 0
  constant: 1
  max_predictions: 76
  precision: bf16
  heldout_every: 1000000  # at the end only
  checkpoint_every: 1000000
  log: intel
evaluate:
  tasks: []
