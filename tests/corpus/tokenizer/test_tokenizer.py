import pickle

import numpy as np
import pyarrow as pa
import pytest

from bert_core.errors import UserError
from bert_core.storage.store import Spec
from corpus.samples.part_files import write_part
from corpus.samples.sentences import split_document
from corpus.tokenizer.batch_tokenizer import BatchTokenizer
from corpus.tokenizer.encode import TextPart
from corpus.tokenizer.files import load_tokenizer, load_vocabulary
from corpus.tokenizer.importing import import_tokenizer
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
    [(["[UNK]", "a"], r"no \[PAD\] token"), (["a", "b"], r"lacks \[UNK\]")],
)
def test_an_unusable_vocabulary_is_refused(store, tmp_path, vocabulary, message):
    with pytest.raises(UserError, match=message):
        import_tokenizer(store, str(texts.write_vocabulary(tmp_path, vocabulary)))


def test_a_missing_path_is_not_looked_for_on_the_hub(store, tmp_path):
    with pytest.raises(UserError, match="There is no tokenizer at"):
        import_tokenizer(store, str(tmp_path / "vocab.txt"))


@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "answerdotai/ModernBERT-base"])
@pytest.mark.slow
def test_hub_tokenizers_give_the_ids_of_transformers_sentence_by_sentence(store, name):
    from transformers import AutoTokenizer

    folder, reference = import_tokenizer(store, name).folder, AutoTokenizer.from_pretrained(name)
    tokenizer, vocabulary = load_tokenizer(folder), load_vocabulary(folder)
    sentences = split_document(TEXT, "en")
    ids = [token for sentence in sentences for token in tokenizer.encode(sentence, add_special_tokens=False).ids]
    assert len(sentences) == 3
    assert [vocabulary.cls, *ids, vocabulary.sep] == reference(TEXT)["input_ids"]
    assert vocabulary.mask == reference.mask_token_id
    assert not {vocabulary.mask, vocabulary.sep} & set(tokenizer.encode("a [MASK] [SEP]", add_special_tokens=False).ids)


@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "answerdotai/ModernBERT-base"])
def test_the_encoder_gives_the_references_ids_and_words_end_where_its_words_do(store, name):
    folder = import_tokenizer(store, name).folder
    given = [TEXT, "", "a [MASK] b[SEP]c", "ΟΔΟΣ İstanbul Straße ﬁ 😀\u200b\0", "x" * 300, *texts.SCRIPTS.values()]
    encodings = load_tokenizer(folder).encode_batch(given, add_special_tokens=False)
    encoder = BatchTokenizer(folder)
    ids, lengths = encoder.encode(given)
    assert ids.tolist() == [token for encoding in encodings for token in encoding.ids]
    assert lengths.tolist() == [len(encoding.ids) for encoding in encodings]
    assert (encoder.fallback_reason, encoder._fast is not None) == (None, "uncased" in name)

    words = load_tokenizer(folder).encode("The unsplittable (quokkas) hibernated, twice.", add_special_tokens=False)
    starts = load_vocabulary(folder).starts_word(np.array(words.ids))
    assert not starts[1:].all()
    assert starts[1:].tolist() == (np.diff(words.word_ids) > 0).tolist()


def test_a_fast_encoder_that_disagrees_is_set_aside(store, tmp_path, monkeypatch):
    encoder = BatchTokenizer(import_tokenizer(store, str(texts.write_vocabulary(tmp_path))).folder)
    fast = encoder._encode_fast
    monkeypatch.setattr(encoder, "_encode_fast", lambda given: fast([text.replace("old", "tall") for text in given]))
    assert encoder.encode(["the baker"])[0].tolist() == [texts.VOCABULARY.index(word) for word in ("the", "baker")]
    assert encoder.fallback_reason is None
    assert encoder.encode(["old"])[0].tolist() == [texts.VOCABULARY.index("old")]
    assert "gave other ids" in encoder.fallback_reason


@pytest.mark.parametrize(
    ("language", "text", "count"),
    [
        ("ja", "今日は晴れです。1990年に来ました。本当ですか？", 3),
        ("hi", "यह घर है। वह नदी है।", 2),
        ("ru", "Это дом. Он стоит у реки!", 2),
        ("fr", "Il dort mal. Il manque de vitamine C\xa0.", 2),
        ("xx", "One is here. " * 4000 + "Last", 4001),
    ],
    ids=["ja", "hi", "ru", "no-break space", "long"],
)
def test_sentences_are_found_in_any_script_and_join_to_the_text(language, text, count):
    sentences = split_document(text, language)
    assert (len(sentences), "".join(sentences)) == (count, text)


def test_a_part_that_is_sent_to_a_task_does_not_grow_with_the_other_parts_of_its_file(store):
    def last_part(count):
        def build(folder):
            for number in range(count):
                write_part(pa.table({"text": [f"part {number}"]}), folder / f"part-{number:05}.arrow")
            return {}

        output = store.build(Spec("text", count), build)
        return pickle.dumps(TextPart(output, output.manifest.files[-1]))

    assert len(last_part(50)) < len(last_part(1)) + 20
    assert pickle.loads(last_part(50)).read()["text"].to_pylist() == ["part 49"]
