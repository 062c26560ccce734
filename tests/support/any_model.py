"""Writes a tiny model of any family into a folder."""

from corpus.tokenizer.importing import import_tokenizer
from tests.support.models import with_telling_weights
from tests.support.prepared import tiny_settings
from tests.support.public_models import TOKENIZERS, write_model, write_word_pieces
from training.export.huggingface import export
from training.jobs import Start
from training.model.build import pretraining_model


def write_any_model(folder, family, store):
    if family in TOKENIZERS:
        return write_model(folder, family)
    (words := folder.with_name("words")).mkdir()
    write_word_pieces(words)
    tokenizer = import_tokenizer(store, str(words)).folder
    settings = tiny_settings(f"model.architecture={family}", "samples.objective=mlm")
    export(with_telling_weights(pretraining_model(settings, tokenizer, Start())), tokenizer, folder)
    return folder
