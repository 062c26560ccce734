"""RoBERTa, XLM-R and DistilBERT are adapted with their own tokenizers, and come out as plain transformers models."""

import json

import pytest
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from bert_cli.commands.data.inspect import inspect_path
from bert_core.errors import UserError
from bert_pipeline.plan.start_model import check_start, planned_shape
from corpus.labelled.task import ENTITY_F1, Example, Task
from corpus.tokenizer.files import load_tokenizer, load_vocabulary
from corpus.tokenizer.importing import import_tokenizer
from corpus.tokenizer.new_words import with_new_words
from tests.support.prepared import tiny_settings, train_job
from tests.support.public_models import POSITIONS, TOKENIZERS, write_model
from tests.support.training import CPU, train
from training.data.batch import Capacity
from training.data.task_rows import labelled_rows, load_auto_tokenizer, tagged_rows
from training.engine.ranks import Ranks
from training.evaluation.fill_mask import guesses
from training.evaluation.heldout import Heldout
from training.export.huggingface import export
from training.jobs import EvaluateJob, Start
from training.model.build import pretraining_model

TEXT = "The old baker bakes bread near the market."


@pytest.fixture(params=TOKENIZERS)
def given(request, tmp_path):
    return write_model(tmp_path / request.param, request.param)


def adapting(given, *overrides):
    return [f"model.init_from={given}", "samples.objective=mlm", *overrides]


def start_of(given, store, *overrides):
    return check_start(tiny_settings(*adapting(given, *overrides)), given, import_tokenizer(store, str(given)), store)


def loss_in_transformers(folder, job):
    vocabulary = load_vocabulary(job.tokenizer.path)
    (batch,) = Heldout(job.data[0].heldout.files(), vocabulary, Ranks(CPU), Capacity(10**6)).step.micro_batches
    labels = torch.full_like(batch.input_ids, -100).index_put((batch.masked_positions,), batch.masked_labels)
    flat = {
        "input_ids": (batch.input_ids, vocabulary.pad),
        "attention_mask": (labels * 0 + 1, 0),
        "labels": (labels, -100),
    }
    inputs = {name: pad_sequence(ids.split(batch.lengths), True, filler) for name, (ids, filler) in flat.items()}
    return transformers.AutoModelForMaskedLM.from_pretrained(folder)(**inputs).loss.item()


def test_a_model_starts_at_its_own_loss_lowers_it_and_is_exported_as_itself(given, tmp_path, capsys):
    settings = adapting(given, "train.steps=10", "train.precision=fp32", "train.whole_word_masking=true")
    job = train_job(tmp_path / "run", *settings, "train.heldout_every=10", "train.checkpoint_every=10")
    first, last = train(job.model_copy(update={"start": Start(folder=given)}))["curve"]
    exported = job.folder / "model"
    assert first["heldout_loss"] == pytest.approx(loss_in_transformers(given, job), rel=1e-5)
    assert first["heldout_loss"] > last["heldout_loss"] == pytest.approx(loss_in_transformers(exported, job), rel=1e-5)

    before, after = (json.loads((folder / "config.json").read_text()) for folder in (given, exported))
    assert (after["model_type"], after["architectures"]) == (given.name, before["architectures"])
    theirs, ours = map(transformers.AutoTokenizer.from_pretrained, (given, exported))
    masked = TEXT.replace("baker", theirs.mask_token)
    assert dict(ours(masked, TEXT)) == {name: theirs(masked, TEXT)[name] for name in ("input_ids", "attention_mask")}
    assert (ours.model_max_length, ours.special_tokens_map) == (POSITIONS, theirs.special_tokens_map)
    wanted = transformers.pipeline("fill-mask", str(exported), top_k=3)(masked)
    (guessed,) = guesses(exported, TEXT.replace("baker", "[MASK]"), 3)
    assert [each["probability"] for each in guessed] == pytest.approx([each["score"] for each in wanted])

    capsys.readouterr()
    inspect_path(str(tmp_path / "run/key.checkpoints/step-00000010"), None, as_json=True)
    sizes = {"num_hidden_layers": 2, "hidden_size": 32, "vocab_size": before["vocab_size"]}
    assert json.loads(capsys.readouterr().out)["model"] == {"model_type": given.name, **sizes}


def test_the_plan_knows_a_models_sizes_and_limits(given, store):
    start = start_of(given, store)
    shape = planned_shape(tiny_settings("model.hidden_size=64", "model.layers=5"), start, 10)
    assert (start.positions, shape.width, shape.layers) == (POSITIONS, 32, 2)
    with pytest.raises(UserError, match=f"reads {POSITIONS} tokens at most"):
        start_of(given, store, f"samples.length={POSITIONS + 1}")
    with pytest.raises(UserError, match=r"no next-sentence head\. Set samples\.objective=mlm"):
        start_of(given, store, "samples.objective=mlm-nsp")
    assert start_of(given, store, "samples.objective=mlm-nsp", "train.mode=finetune") == start


def test_a_roberta_whose_padding_id_is_in_every_sample_is_refused(tmp_path, store):
    config = write_model(tmp_path / "given", "roberta") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"pad_token_id": 0}))
    with pytest.raises(UserError, match="has pad_token_id 0"):
        start_of(config.parent, store)


def test_new_words_start_from_their_pieces_and_reach_the_export(given, store, tmp_path):
    (tmp_path / "words.txt").write_text("bakery\n")
    base = import_tokenizer(store, str(given))
    extended = with_new_words(store, base, tmp_path / "words.txt").folder
    export(
        pretraining_model(tiny_settings(*adapting(given)), extended, Start(folder=given)), extended, tmp_path / "out"
    )
    old, new = map(transformers.AutoModelForMaskedLM.from_pretrained, (given, tmp_path / "out"))

    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("the bakery").input_ids
    assert ids[-2] == base.counters["size"] == new.config.vocab_size - 1
    pieces = load_tokenizer(base.folder).encode(" bakery", add_special_tokens=False).ids
    torch.testing.assert_close(new.get_input_embeddings().weight[-1], old.get_input_embeddings().weight[pieces].mean(0))
    assert new.get_output_embeddings().bias[-1] == old.get_output_embeddings().bias[pieces].min()
    known = torch.tensor([load_tokenizer(base.folder).encode(TEXT).ids])
    torch.testing.assert_close(new(known).logits[..., :-1], old(known).logits)


def test_an_exported_roberta_takes_split_words_and_is_imported_as_it_was(tmp_path, store):
    given = write_model(tmp_path / "given", "roberta")
    tokenizer = import_tokenizer(store, str(given))
    export(transformers.AutoModelForMaskedLM.from_pretrained(given), tokenizer.folder, tmp_path / "out")
    for_words = transformers.AutoTokenizer.from_pretrained(tmp_path / "out", add_prefix_space=True)
    assert for_words(["the", "baker"], is_split_into_words=True).tokens() == ["<s>", "Ġthe", "Ġbaker", "</s>"]
    assert import_tokenizer(store, str(tmp_path / "out")).digest() == tokenizer.digest()


def test_a_tasks_rows_have_transformers_ids_and_a_literal_special_token_stays_text(given):
    theirs = transformers.AutoTokenizer.from_pretrained(given)
    ours = load_auto_tokenizer(given, transformers.AutoConfig.from_pretrained(given))
    examples = [Example(TEXT, "The miners dig.", 0), Example(f"a {theirs.mask_token}", f"b{theirs.sep_token}", 1)]
    pair, literal = labelled_rows(examples, ours, POSITIONS)["input_ids"].to_pylist()
    assert pair == theirs(TEXT, "The miners dig.").input_ids
    assert (literal.count(theirs.mask_token_id), literal.count(theirs.sep_token_id)) == (
        0,
        pair.count(theirs.sep_token_id),
    )

    (row,) = tagged_rows(
        [Example(["The", "bakers", "(", "ox", "."], None, [0, 1, 0, 1, 0])], ours, POSITIONS
    ).to_pylist()
    assert row["input_ids"] == theirs("The bakers ( ox .").input_ids
    assert [word for word in row["words"] if word >= 0] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("kind", "epochs"), [("pairs", "null"), ("entities", 1)])
def test_a_fine_tuned_model_is_kept_with_the_ids_that_it_was_trained_on(given, tmp_path, kind, epochs):
    if kind == "pairs":
        rows, fields = [Example(TEXT, "The miners dig.", row % 2) for row in range(8)], {"metrics": ("accuracy",)}
    else:
        rows, fields = [Example(["The", "bakers"], None, [1, row % 2]) for row in range(8)], {"metrics": ENTITY_F1}
    task = Task(name="toy", train=rows, dev=rows, labels=("B-THING", "O"), **fields)
    settings = tiny_settings("evaluate.seeds=1", f"evaluate.epochs={epochs}", "evaluate.keep_model=true").evaluate
    EvaluateJob(settings=settings, model=given, tasks=[task], folder=tmp_path / "out").run()

    kept = tmp_path / "out/models/toy"
    theirs, ours = map(transformers.AutoTokenizer.from_pretrained, (given, kept))
    assert (ours(TEXT, TEXT).input_ids, ours.model_max_length) == (theirs(TEXT, TEXT).input_ids, POSITIONS)
    assert transformers.pipeline("text-classification" if kind == "pairs" else "ner", str(kept))(TEXT) is not None
    with pytest.raises(UserError, match="no masked-LM head"):
        guesses(kept, "the [MASK]", 1)
