"""An imported tokenizer gives the ids that transformers gives for the same files, or is refused by name."""

import json

import numpy as np
import pytest
from transformers import AutoTokenizer

from bert_core.errors import UserError
from corpus.samples.sentences import split_document
from corpus.tokenizer.batch_tokenizer import BatchTokenizer
from corpus.tokenizer.files import load_tokenizer, load_vocabulary
from corpus.tokenizer.importing import import_tokenizer
from corpus.tokenizer.new_words import with_new_words
from tests.support import texts
from tests.support.public_models import TOKENIZERS, write_byte_level, write_unigram

TEXTS = ["The old bakers dig coal.  Do they?\nYes, 東京 agrees.", "A Zorvatide, the zorvatides [E1] boats", "", " the "]
WORD_PIECES = [*texts.VOCABULARY, "東京", "東", "京"]
SIZE = len(WORD_PIECES)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "given").mkdir()
    return tmp_path / "given"


def write(folder, name, values):
    (folder / name).write_text(json.dumps(values))


def assert_same_ids(store, folder):
    ours, theirs = import_tokenizer(store, str(folder)).folder, AutoTokenizer.from_pretrained(folder)
    ids, lengths = BatchTokenizer(ours).encode(TEXTS)
    wanted = theirs(TEXTS, add_special_tokens=False, split_special_tokens=True).input_ids
    assert [row.tolist() for row in np.split(ids, lengths.cumsum()[:-1])] == wanted
    stored = AutoTokenizer.from_pretrained(ours)
    assert stored(TEXTS, TEXTS[::-1]).input_ids == theirs(TEXTS, TEXTS[::-1]).input_ids
    vocabulary = load_vocabulary(ours)
    roles = [vocabulary.pad, vocabulary.unknown, vocabulary.cls, vocabulary.sep, vocabulary.mask]
    assert roles == [getattr(theirs, f"{role}_token_id") for role in ("pad", "unk", "cls", "sep", "mask")]
    return ids.tolist()


@pytest.mark.parametrize(
    ("options", "added", "wanted"),
    [
        ({"added_tokens_decoder": {SIZE: {"content": "zorvatide", "normalized": True}}}, None, SIZE),
        ({"added_tokens_decoder": {SIZE: {"content": "zorvatide", "single_word": True}}}, {"other": SIZE}, SIZE),
        ({}, {"zorvatide": SIZE + 1, "quenolimab": SIZE}, SIZE + 1),
        ({"additional_special_tokens": ["[E1]"]}, {"[E1]": SIZE}, WORD_PIECES.index("[")),
        ({"tokenize_chinese_chars": False}, None, WORD_PIECES.index("東京")),
        ({"tokenize_chinese_chars": True}, None, WORD_PIECES.index("京")),
    ],
)
def test_the_options_beside_a_vocabulary_count(store, folder, options, added, wanted):
    texts.write_vocabulary(folder, WORD_PIECES)
    write(folder, "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"} | options)
    if added:
        write(folder, "added_tokens.json", added)
    assert wanted in assert_same_ids(store, folder)


def test_options_override_a_tokenizer_json_as_they_do_in_transformers(store, folder, tmp_path):
    uncased = import_tokenizer(store, str(texts.write_vocabulary(tmp_path, WORD_PIECES))).folder
    (folder / "tokenizer.json").write_bytes((uncased / "tokenizer.json").read_bytes())
    options = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "tokenize_chinese_chars": False}
    write(folder, "tokenizer_config.json", options)
    assert assert_same_ids(store, folder)[0] == WORD_PIECES.index("[UNK]")


@pytest.mark.parametrize(("options", "version"), [({"do_lower_case": False}, 1), ({}, 2), ({"do_lower_case": True}, 2)])
def test_only_a_tokenizer_json_that_its_options_change_gets_a_new_key(store, folder, options, version):
    """With no word on case, BertTokenizer lowers it, whatever the tokenizer.json says."""
    write(folder, "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", "do_lower_case": False})
    texts.write_vocabulary(folder, WORD_PIECES)
    AutoTokenizer.from_pretrained(folder).backend_tokenizer.save(str(folder / "tokenizer.json"))
    write(folder, "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"} | options)
    assert (assert_same_ids(store, folder)[0] == WORD_PIECES.index("[UNK]")) == (version == 1)
    assert import_tokenizer(store, str(folder)).manifest.version == version


def test_an_empty_line_of_a_vocabulary_keeps_its_id(store, folder, notices):
    texts.write_vocabulary(folder, [*WORD_PIECES[:7], "", *WORD_PIECES[7:12], "", *WORD_PIECES[12:]])
    write(folder, "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"})
    assert WORD_PIECES.index("coal") + 2 in assert_same_ids(store, folder)
    assert "line 8 is empty" in notices[0]


@pytest.mark.parametrize("family", TOKENIZERS)
def test_each_familys_tokenizer_gives_transformers_ids_also_sentence_by_sentence(store, folder, family):
    TOKENIZERS[family](folder)
    write(folder, "config.json", {"model_type": family})
    whole = assert_same_ids(store, folder)
    ids = BatchTokenizer(import_tokenizer(store, str(folder)).folder).encode(split_document(TEXTS[0], "en"))[0]
    assert ids.tolist() == whole[: len(ids)]


@pytest.mark.parametrize("add_prefix_space", [False, True])
@pytest.mark.parametrize("has_definition", [False, True])
def test_byte_level_bpe_is_read_from_either_layout(store, folder, has_definition, add_prefix_space):
    write_byte_level(folder)
    if not has_definition:
        (folder / "tokenizer.json").unlink()
    write(
        folder, "tokenizer_config.json", {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": add_prefix_space}
    )
    assert_same_ids(store, folder)
    stored = AutoTokenizer.from_pretrained(import_tokenizer(store, str(folder)).folder)
    assert stored.tokenize("old <mask> bakes")[-2:] == [" <mask>", "Ġbakes"]


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta"])
def test_a_literal_special_token_stays_text(store, folder, family):
    TOKENIZERS[family](folder)
    stored, text = import_tokenizer(store, str(folder)).folder, "The <mask> baker</s> <s><pad> <unk>"
    ids = BatchTokenizer(stored).encode([text])[0].tolist()
    assert not set(load_vocabulary(stored).special_ids) & set(ids)
    assert load_tokenizer(stored).decode(ids) == text


def test_sentencepieces_words_start_at_spaces_and_punctuation_and_at_each_piece_of_an_unspaced_script(store, folder):
    write_unigram(folder)
    stored = import_tokenizer(store, str(folder)).folder
    encoded = load_tokenizer(stored).encode("The bakers, (ox) cow 東京は晴れ")
    starts = load_vocabulary(stored).starts_word(np.array(encoded.ids))
    words = "".join(" " * start + token for token, start in zip(encoded.tokens, starts.tolist(), strict=True))
    assert words.split() == [
        "<s>",
        "▁The",
        "▁bakers",
        ",",
        "▁",
        "(",
        "ox",
        ")",
        "▁cow",
        "▁",
        "東京",
        "は",
        "晴れ",
        "</s>",
    ]


def test_ids_above_65535_survive(store, folder):
    write_unigram(folder, fillers=70_000)
    write(folder, "config.json", {"model_type": "xlm-roberta"})
    assert assert_same_ids(store, folder)[0] == 70_004


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta"])
def test_new_words_follow_the_mask_and_added_tokens(store, folder, family):
    size = TOKENIZERS[family](folder)
    write(folder, "added_tokens.json", {"quenolimab": size})
    (folder / "words.txt").write_text("zorvatide\nbaker\nbakery\n")
    base = import_tokenizer(store, str(folder))
    extended = with_new_words(store, base, folder / "words.txt").folder
    old, new = AutoTokenizer.from_pretrained(base.folder), AutoTokenizer.from_pretrained(extended)
    assert new("the zorvatide bakery").input_ids[-3:-1] == [size + 1, size + 2]
    assert BatchTokenizer(extended).encode(["the zorvatide"])[0][-1] == size + 1
    others = [*texts.documents(5), "a <mask> quenolimab nozorvatide"]
    assert new(others).input_ids == old(others).input_ids


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "is a BertJapaneseTokenizer"),
        ("config.json", {"tokenizer_class": "PhobertTokenizer"}, "is a PhobertTokenizer"),
        ("tokenizer_config.json", {"tokenizer_class": "KoBertTokenizer"}, "is a KoBertTokenizer"),
        ("tokenizer_config.json", {"do_lower_case": "perhaps"}, "do_lower_case is unusable"),
        ("added_tokens.json", {"zorvatide": "last"}, r"added_tokens\.json, .* is unusable"),
        ("added_tokens.json", {"zorvatide": 30522}, f"'zorvatide' under the id 30522, .* the id {SIZE}"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(store, folder, name, values, message):
    texts.write_vocabulary(folder, WORD_PIECES)
    write(folder, name, values)
    with pytest.raises(UserError, match=message):
        import_tokenizer(store, str(folder))


@pytest.mark.parametrize(
    ("merges", "message"),
    [(None, r"no file .*merges\.txt"), ("#version: 0.2\n", "holds no merges"), ("Ġ t\nq zz\n", "line 2 merges no two")],
)
def test_unusable_merges_are_explained(store, folder, merges, message):
    write_byte_level(folder)
    for name in ("tokenizer.json", "merges.txt"):
        (folder / name).unlink()
    if merges:
        (folder / "merges.txt").write_text(merges)
    with pytest.raises(UserError, match=message):
        import_tokenizer(store, str(folder))


@pytest.mark.parametrize("given", ["", "sentencepiece.bpe.model"])
def test_a_bare_sentencepiece_model_is_refused_with_the_way_to_convert_it(store, folder, given):
    (folder / "sentencepiece.bpe.model").write_bytes(b"\n\x0e\n\x05<unk>")
    with pytest.raises(UserError, match=r"SentencePiece .*save_pretrained"):
        import_tokenizer(store, str(folder / given))
