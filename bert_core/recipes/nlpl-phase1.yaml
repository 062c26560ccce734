# The NLPL Slurm job: --corpus TFRECORDS --tokenizer vocab.txt --set model.config=FILE --set train.output_dir=DIR.
# Its script says 1e-4 and names no optimiser. Its trainer multiplies the rate by the 16 GPUs, and defaults to LAMB.
samples:
  objective: mlm-nsp
  length: 128
model:
  size: base
  attention_dropout: 0.1
train:
  optimizer: lamb
  schedule: polynomial
  steps: 50000
  batch_size: 1024
  learning_rate: 1.6e-3
  warmup: 0.002
  max_predictions: 20
  precision: fp16
  checkpoint_every: 1000
  log: dllogger
evaluate:
  tasks: []  # the job has no evaluation, and few of its languages are MRPC's
