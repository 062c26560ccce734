"""Starting from a given model, config or word list."""

import codecs
import json
import os
from dataclasses import replace

import pyarrow as pa
import pytest
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from bert_core.errors import UserError
from bert_core.hub import locate_model
from bert_core.settings.options import resolve_settings
from bert_pipeline.plan.start_model import check_start
from corpus.tokenizer.batch_tokenizer import BatchTokenizer
from corpus.tokenizer.files import load_tokenizer, load_vocabulary
from corpus.tokenizer.importing import import_tokenizer
from corpus.tokenizer.new_words import with_new_words
from tests.support import texts
from tests.support.prepared import tiny_settings, train_job
from tests.support.training import CPU, train
from training.data.batch import Batch, Capacity
from training.engine.ranks import Ranks
from training.evaluation.heldout import Heldout
from training.export.huggingface import export
from training.jobs import Start
from training.model.build import load_model, pretraining_model
from training.objectives.heads import Pretrainer

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
CONFIG = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}


def test_training_can_start_from_an_export(tmp_path):
    first = train_job(tmp_path / "first", "train.steps=20", documents=20)
    ended_at = train(first)["heldout_loss"]
    second = train_job(tmp_path / "second", "train.steps=2", documents=20)
    second = second.model_copy(update={"start": Start(folder=first.folder / "model")})
    assert train(second)["curve"][0]["heldout_loss"] == pytest.approx(ended_at)


def test_a_public_model_starts_at_its_own_loss_and_lowers_it(tmp_path):
    settings = [f"model.init_from={TINY_BERT}", "samples.objective=mlm", "train.learning_rate=5e-5", "train.steps=10"]
    settings += ["train.precision=fp32"]  # as the reference below has
    job = train_job(tmp_path, *settings, "train.heldout_every=10", "train.checkpoint_every=10")
    first, last = train(job.model_copy(update={"start": Start(folder=locate_model(TINY_BERT))}))["curve"]

    (batch,) = Heldout(
        job.data[0].heldout.files(), load_vocabulary(job.tokenizer.path), Ranks(CPU), Capacity(10**6)
    ).step.micro_batches
    labels = torch.full_like(batch.input_ids, -100).index_put((batch.masked_positions,), batch.masked_labels)
    inputs = {"input_ids": (batch.input_ids, 0), "attention_mask": (labels * 0 + 1, 0), "labels": (labels, -100)}
    inputs = {name: pad_sequence(flat.split(batch.lengths), True, filler) for name, (flat, filler) in inputs.items()}
    own = transformers.AutoModelForMaskedLM.from_pretrained(TINY_BERT)(**inputs)
    assert last["heldout_loss"] < first["heldout_loss"] == pytest.approx(own.loss.item())
    hits = (own.logits.argmax(2) == inputs["labels"]).sum().item()
    assert first["heldout_accuracy"] == pytest.approx(hits / len(batch.masked_labels))


def test_an_old_encoder_with_no_model_type_and_no_head_loads_with_a_warning(tmp_path, store, tokenizer, notices):
    folder, size = tmp_path / "old", load_vocabulary(tokenizer).size
    transformers.BertModel(transformers.BertConfig(**CONFIG, vocab_size=size)).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(CONFIG | {"vocab_size": size}))
    own = import_tokenizer(store, str(texts.write_vocabulary(folder)))
    settings = tiny_settings(f"model.init_from={folder}")
    pretraining_model(settings, tokenizer, check_start(settings, folder, own, store))
    assert any("no masked-LM head" in notice for notice in notices)

    (tmp_path / "reversed.txt").write_text("\n".join(texts.VOCABULARY[::-1]))
    settings = tiny_settings(f"model.init_from={folder}", "tokenizer.source=reversed.txt")
    with pytest.raises(UserError, match="other ids than"):
        check_start(settings, folder, import_tokenizer(store, str(tmp_path / "reversed.txt")), store)


@pytest.mark.parametrize("size", [0, 300])
def test_cut_off_weights_are_explained(tmp_path, size):
    transformers.BertConfig(**CONFIG).save_pretrained(tmp_path)
    torch.save({"weight": torch.ones(500)}, tmp_path / "pytorch_model.bin")
    os.truncate(tmp_path / "pytorch_model.bin", size)
    with pytest.raises(UserError, match="cannot be loaded"):
        load_model(transformers.AutoModelForMaskedLM, tmp_path)


def test_no_weight_of_an_untied_bert_waits_for_a_gradient_in_vain():
    model = Pretrainer(transformers.BertForMaskedLM(transformers.BertConfig(**CONFIG, tie_word_embeddings=False)))
    batch = Batch.of(pa.table({"input_ids": [[2, 4, 3]]}), "")
    model(replace(batch, masked_positions=torch.tensor([1]), masked_labels=torch.tensor([9]))).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


def test_weights_that_would_run_code_are_not_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    transformers.BertConfig(**CONFIG).save_pretrained(tmp_path)
    torch.save({"bert.pooler.dense.weight": Trap()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="not plain tensors"):
        load_model(transformers.AutoModelForMaskedLM, tmp_path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", [TINY_BERT, "answerdotai/ModernBERT-base"])
def test_new_words_get_new_ids_and_leave_other_text_alone(store, tmp_path, name):
    words, base = tmp_path / "words.txt", import_tokenizer(store, name)
    words.write_bytes(codecs.BOM_UTF8 + b"Remdesivir\r\n\r\n the \r\nasyncio\r\nasyncio")
    extended = with_new_words(store, base, words)
    old, new, size = load_tokenizer(base.folder), load_tokenizer(extended.folder), base.counters["size"]

    assert new.get_vocab().items() > old.get_vocab().items()
    assert extended.counters["size"] == size + 2
    assert new.encode("a Remdesivir, asyncio.").ids[2:5:2] == [size, size + 1]
    assert BatchTokenizer(extended.folder).encode(["a asyncio"])[0][-1] == size + 1
    assert transformers.AutoTokenizer.from_pretrained(extended.folder)("a asyncio").input_ids[-2] == size + 1
    others = [old.decode([token]) for token in range(size)] + ["Other text, [MASK]   with noasyncio in it."]
    assert [each.ids for each in new.encode_batch(others)] == [each.ids for each in old.encode_batch(others)]


def test_new_words_start_from_their_pieces_and_old_rows_stay(store, tmp_path):
    (tmp_path / "words.txt").write_text("asyncio\n")
    base, start = import_tokenizer(store, TINY_BERT), Start(folder=locate_model(TINY_BERT))
    extended = with_new_words(store, base, tmp_path / "words.txt")
    old = pretraining_model(resolve_settings("adapt"), base.folder, start)
    export(pretraining_model(resolve_settings("adapt"), extended.folder, start), extended.folder, tmp_path / "out")
    new = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "out")

    for name, before in old.state_dict().items():
        assert torch.equal(new.state_dict()[name][: len(before)], before), name
    pieces = load_tokenizer(base.folder).encode("asyncio", add_special_tokens=False).ids
    assert new.get_output_embeddings().weight is new.get_input_embeddings().weight
    torch.testing.assert_close(new.get_input_embeddings().weight[-1], old.get_input_embeddings().weight[pieces].mean(0))
    assert new.get_output_embeddings().bias[-1] == old.get_output_embeddings().bias[pieces].min()


@pytest.mark.parametrize(
    ("text", "message"), [("fine\nheart attack\n", "line 2: the tokenizer splits"), ("\n", "must hold 1 to")]
)
def test_a_bad_word_list_is_explained(store, tmp_path, text, message):
    (tmp_path / "words.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        with_new_words(store, import_tokenizer(store, TINY_BERT), tmp_path / "words.txt")


def from_config(file, store, tokenizer):
    settings = tiny_settings(f"model.config={file}")
    with torch.device("meta"):
        return pretraining_model(settings, tokenizer, check_start(settings, None, None, store))


def test_a_config_gives_the_model_with_room_for_the_tokenizer(tmp_path, store, tokenizer):
    file = tmp_path / "bert_config.json"
    file.write_bytes(codecs.BOM_UTF8 + json.dumps(CONFIG | {"vocab_size": 8, "hidden_act": "relu"}).encode())
    config = from_config(file, store, tokenizer).config
    assert (config.model_type, config.intermediate_size, config.hidden_act) == ("bert", 48, "relu")
    assert config.vocab_size == load_vocabulary(tokenizer).size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden_size": "32"}, "needs hidden_size"),
        ({"initializer_range": float("nan")}, "initializer_range must be a number"),
        ({"hidden_act": None}, "cannot build.*hidden_act"),
        ({"num_attention_heads": 5}, "no multiple"),
        ({"max_position_embeddings": 16}, "16 tokens at most"),
        ({"position_embedding_type": "relative_key"}, "relative positions"),
        ({"hidden_act": "gleu"}, "cannot build.*gleu"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, store, tokenizer, change, message):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(UserError, match=message):
        from_config(tmp_path, store, tokenizer)


def test_the_published_configs_build(real_data, store, tokenizer):
    files = real_data.glob("formats/*/*bert*config*.json")
    models = {file.name: from_config(file, store, tokenizer) for file in files}
    assert round(models["bert_1.5b_config.json"].num_parameters() / 1e9, 2) == 1.53
    assert models["bert_1.5b_config.json"].config.model_type == "megatron-bert"
    assert models["bert_config.json"].config.model_type == "bert"
