# Classic BERT at its smallest size, with next-sentence pairs, for a CPU.
corpus:
  sources: [wikipedia:simple]
tokenizer:
  vocab_size: 8192
samples:
  objective: mlm-nsp
  length: 128
model:
  architecture: bert
  layers: 2
  hidden_size: 128
  dropout: 0.1
  attention_dropout: 0.1
train:
  steps: 10000
  batch_size: 32
  learning_rate: 1e-3
