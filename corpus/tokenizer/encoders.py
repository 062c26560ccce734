from corpus.tokenizer.batch_tokenizer import BatchTokenizer as Encoder  # noqa: F401
