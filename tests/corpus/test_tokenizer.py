import pytest

from bert_core.errors import UserError
from corpus.encode import split_sentences
from corpus.tokenizer import load_tokenizer, load_vocabulary
from corpus.tokenizer_import import import_tokenizer
from tests.support import texts

TEXT = "Dr. Müller wrote it in 1999.  Did she?\nYes, 東京 agrees."


def tokens(folder, text):
    return load_tokenizer(folder).encode(text, add_special_tokens=False).tokens


def test_a_vocabulary_gives_the_same_tokenizer_however_it_was_saved(store, tmp_path):
    clean = import_tokenizer(store, str(texts.write_vocabulary(tmp_path)))
    (tmp_path / "vocab.txt").write_text("\r\n".join(texts.VOCABULARY) + "\r\n\r\n", encoding="utf-8-sig")
    assert import_tokenizer(store, str(tmp_path)).digest() == clean.digest()
    assert tokens(clean.folder, "The bakers [MASK]") == ["the", "baker", "##s", "[", "mask", "]"]


@pytest.mark.parametrize(("word", "expected"), [("cafe", "cafe"), ("café", "café"), ("Café", "Café")])
def test_case_and_accents_follow_the_vocabulary(store, tmp_path, word, expected):
    imported = import_tokenizer(store, str(texts.write_vocabulary(tmp_path, [*texts.VOCABULARY, word])))
    assert tokens(imported.folder, "Café") == [expected]


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [(["[UNK]", "a"], r"no \[PAD\] token"), (["a", "b"], r"lacks \[UNK\]"), (["[UNK]", "", "a"], "line 2 is empty")],
)
def test_an_unusable_vocabulary_is_refused(store, tmp_path, vocabulary, message):
    with pytest.raises(UserError, match=message):
        import_tokenizer(store, str(texts.write_vocabulary(tmp_path, vocabulary)))


def test_a_missing_path_is_not_looked_for_on_the_hub(store, tmp_path):
    with pytest.raises(UserError, match="There is no tokenizer at"):
        import_tokenizer(store, str(tmp_path / "vocab.txt"))


@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "answerdotai/ModernBERT-base"])
def test_hub_tokenizers_give_the_ids_of_transformers_sentence_by_sentence(store, name):
    from transformers import AutoTokenizer

    folder, reference = import_tokenizer(store, name).folder, AutoTokenizer.from_pretrained(name)
    tokenizer, vocabulary = load_tokenizer(folder), load_vocabulary(folder)
    sentences = split_sentences(TEXT, "en")
    ids = [token for sentence in sentences for token in tokenizer.encode(sentence, add_special_tokens=False).ids]
    assert len(sentences) == 3
    assert [vocabulary.cls, *ids, vocabulary.sep] == reference(TEXT)["input_ids"]
    assert vocabulary.mask == reference.mask_token_id
    assert not {vocabulary.mask, vocabulary.sep} & set(tokenizer.encode("a [MASK] [SEP]", add_special_tokens=False).ids)
