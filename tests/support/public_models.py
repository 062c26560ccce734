"""Tiny RoBERTa, XLM-R and DistilBERT folders, laid out as the Hub's are, with tokenizers for the toy grammar."""

import json
import string

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tests.support import texts

FIRST_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
POSITIONS = 40


def write_byte_level(folder):
    """Writes `tokenizer.json`, `vocab.json` and `merges.txt`. As in RoBERTa, the mask has the last id."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"special_tokens": FIRST_SPECIALS, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    tokenizer.train_from_iterator(
        texts.documents(30), trainers.BpeTrainer(vocab_size=420, show_progress=False, **options)
    )
    definition = json.loads(tokenizer.to_str())
    definition["model"]["vocab"]["<mask>"] = tokenizer.get_vocab_size()
    tokenizer = Tokenizer.from_str(json.dumps(definition))
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True)])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.model.save(str(folder))
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer.get_vocab_size()


def write_unigram(folder, fillers=0):
    """Writes `tokenizer.json`. The `fillers` are unused pieces that come before the useful ones."""
    pieces = [(token, 0.0) for token in FIRST_SPECIALS] + [(f"▁§{number}", -20.0) for number in range(fillers)]
    pieces += [(piece, -6.0) for piece in ("▁The", "東京", "晴れ", *(f"▁{word}" for word in texts.WORDS))]
    pieces += [(letter, -9.0) for letter in f"▁は{string.ascii_letters}{string.punctuation}"]
    tokenizer = Tokenizer(models.Unigram([*pieces, ("<mask>", 0.0)], unk_id=3))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([*FIRST_SPECIALS, "<mask>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer.get_vocab_size()


def write_word_pieces(folder):
    tokens = [*texts.VOCABULARY, *(f"##{letter}" for letter in string.ascii_lowercase if letter != "s")]
    texts.write_vocabulary(folder, tokens)
    return len(tokens)


TOKENIZERS = {"roberta": write_byte_level, "xlm-roberta": write_unigram, "distilbert": write_word_pieces}


def write_model(folder, family):
    """Writes a masked language model that reads `POSITIONS` tokens, with its tokenizer."""
    import transformers

    from tests.support.models import with_telling_weights

    folder.mkdir(parents=True)
    values = {"vocab_size": TOKENIZERS[family](folder), "hidden_size": 32, "num_hidden_layers": 2}
    if family == "distilbert":
        values |= {"hidden_dim": 48, "max_position_embeddings": POSITIONS}
    else:
        values |= {"intermediate_size": 48, "max_position_embeddings": POSITIONS + 2, "type_vocab_size": 1}
    config = transformers.AutoConfig.for_model(family, num_attention_heads=2, **values)
    with_telling_weights(transformers.AutoModelForMaskedLM.from_config(config)).save_pretrained(folder)
    return folder
