"""A model of any family takes a new vocabulary, and starts with what it knew of each token's old pieces."""

import pytest
import torch
import transformers

from bert_core.errors import UserError
from bert_core.settings import TokenizerSettings
from bert_core.settings.options import resolve_settings
from corpus.tokenizer.files import BERT_SPECIALS, load_tokenizer, save_tokenizer, wordpiece
from corpus.tokenizer.importing import import_tokenizer
from corpus.tokenizer.train_vocabulary import trained_on
from tests.support import texts
from tests.support.any_model import write_any_model
from tests.support.commands import run
from tests.support.prepared import tiny_settings
from tests.support.public_models import TOKENIZERS, write_model
from training.export.huggingface import export
from training.jobs import Start
from training.model.build import pretraining_model

TOKENS = [*BERT_SPECIALS.values(), "the", "old", "baker", "Baker", "bakerx", "##x", "☃", "☂"]


@pytest.mark.parametrize("family", [*TOKENIZERS, "bert", "megatron-bert", "modernbert"])
def test_each_token_starts_from_its_old_pieces_and_the_model_reads_known_words_as_before(family, tmp_path, store):
    given = write_any_model(tmp_path / "given", family, store)
    (tmp_path / "new").mkdir()
    new = wordpiece({token: index for index, token in enumerate(TOKENS)}, lowercase=False, strip_accents=False)
    save_tokenizer(new, BERT_SPECIALS, tmp_path / "new")
    own = import_tokenizer(store, str(given)).folder
    start, settings = Start(folder=given, replaced_tokenizer=own), tiny_settings("samples.objective=mlm")
    export(pretraining_model(settings, tmp_path / "new", start), tmp_path / "new", tmp_path / "out")

    before, after = map(transformers.AutoModelForMaskedLM.from_pretrained, (given, tmp_path / "out"))
    old, old_rows, rows = load_tokenizer(own), before.get_input_embeddings().weight, after.get_input_embeddings().weight
    assert (after.config.model_type, len(rows), rows.isfinite().all()) == (family, len(TOKENS), True)
    pieces = old.encode(" bakerx", add_special_tokens=False).ids
    assert len(pieces) > 1
    centre = old_rows.mean(0)
    direction, distance = old_rows[pieces].mean(0) - centre, (old_rows - centre).norm(dim=1).mean()
    torch.testing.assert_close(rows[TOKENS.index("bakerx")], centre + direction * distance / direction.norm())
    torch.testing.assert_close(rows[TOKENS.index("##x")], old_rows[pieces[-1]])
    assert len(rows[TOKENS.index("the") :].unique(dim=0)) == len(TOKENS) - TOKENS.index("the")

    ours = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("the old baker", return_tensors="pt")
    theirs = torch.tensor([old.encode(" the old baker").ids])
    torch.testing.assert_close(after.base_model(**ours)[0], before.base_model(theirs)[0])


def test_a_vocabulary_has_only_pieces_that_occur_often_enough():
    tokens = trained_on(["baker " * 10 + "miner " * 9], TokenizerSettings(min_count=10)).get_vocab()
    assert ("baker" in tokens, "miner" in tokens) == (True, False)


def test_a_new_vocabulary_reads_signs_that_the_corpus_lacks():
    tokenizer = trained_on(["baker " * 10], TokenizerSettings(relearn=True, vocab_size=64))
    assert tokenizer.encode("baker & %", add_special_tokens=False).tokens == ["baker", "&", "%"]


def test_a_new_vocabulary_excludes_a_given_one():
    with pytest.raises(UserError, match="leave out --tokenizer"):
        resolve_settings("new-language", tokenizer="words.txt")


def test_check_names_the_recipe_only_if_the_models_words_fall_apart(tmp_path):
    given = write_model(tmp_path / "given", "distilbert")
    foreign = [document.replace(" ", "xy ") for document in texts.documents(50)]

    def estimates(recipe, documents):
        corpus = texts.write_corpus(tmp_path / "corpus.jsonl", documents)
        options = ["--recipe", recipe, "--init-from", given, "--corpus", corpus, "--set=samples.length=32"]
        task = texts.write_labelled(tmp_path / "labelled.csv")
        return run("check", "--home", tmp_path / "home", *options, "--task", task, "--json").json["estimates"]

    fitting, split = estimates("adapt", texts.documents(50)), estimates("new-language", foreign)
    assert (fitting["advice"], split["advice"], fitting["fine_tuning_seconds"] > 0) == (None, None, True)
    assert fitting["pieces_per_word"] < 1.5 < 2 < split["pieces_per_word"]
    assert "--recipe new-language" in estimates("adapt", foreign)["advice"]
