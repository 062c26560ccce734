import json
import os
import random
import shutil
from contextlib import nullcontext
from importlib.util import find_spec

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from bert_core.errors import UserError
from bert_core.results.scores import TaskScores
from bert_core.settings import EvaluateSettings, TrainSettings
from corpus.labelled.glue import read_glue
from corpus.labelled.task import CORRELATIONS, ENTITY_F1, Example, Task
from corpus.tokenizer.files import BERT_SPECIALS
from corpus.tokenizer.importing import import_tokenizer
from tests.support import texts
from tests.support.commands import run
from tests.support.prepared import tiny_settings
from tests.support.training import CPU
from training.data.task_rows import load_auto_tokenizer, tagged_rows
from training.devices import fast_path
from training.engine.ranks import Ranks
from training.evaluation.fill_mask import guesses
from training.export.huggingface import export
from training.jobs import EvaluateJob, Start
from training.model.build import pretraining_model
from training.objectives.classes import Classification
from training.objectives.tags import Tagging


@pytest.fixture
def model(store, tmp_path):
    tokenizer = import_tokenizer(store, str(texts.write_vocabulary(tmp_path))).folder
    export(pretraining_model(tiny_settings(), tokenizer, Start()), tokenizer, tmp_path / "model")
    return tmp_path / "model"


def scores_of(model, task=None, in_fp32=False, **settings):
    task = task or read_glue("mrpc", texts.write_mrpc(model.parent / "mrpc", train=256))
    settings = EvaluateSettings(**{"seeds": 1, "epochs": 1} | settings)
    job = EvaluateJob(settings=settings, model=model, tasks=[task], folder=model.parent / "out", in_fp32=in_fp32)
    return job.run()[task.name]


def toy_task(model, example_of, **fields):
    """On texts of the vocabulary's own words, of which the first four are special."""
    draw, words = (
        random.Random(0),
        [word for word in (model.parent / "vocab.txt").read_text().split() if word.isalpha()],
    )
    words = sorted(words, key=len)[-10:]
    rows = [example_of(draw.choices(words, k=draw.randint(3, 14)), words[:4]) for _ in range(320)]
    return Task(name="toy", train=rows[:256], dev=rows[256:], **fields)


def test_a_score_of_any_scale_is_learned_and_the_kept_model_gives_it_in_its_units(model):
    def priced(words, special):
        return Example(" ".join(words), None, 5e4 + 1e4 * sum(word in special for word in words) / len(words))

    task = toy_task(model, priced, labels=(), metrics=CORRELATIONS)
    scores = scores_of(model, task, epochs=15, learning_rate=3e-3, keep_model=True)
    assert (scores["pearson"] > 0.9, scores["floor"]) == (True, {"pearson": 0, "spearman": 0})
    kept = transformers.pipeline("text-classification", str(model.parent / "out/models/toy"))
    errors = [abs(kept(example.first)[0]["score"] - example.label) for example in task.dev]
    assert sum(errors) / len(errors) < 700


def test_compiled_tagging_has_one_shape_for_all_batches(model):
    def tagged(words, special):
        kept = 1 + len("".join(words)) % len(words)
        return Example(words[:kept], None, [0] * kept)

    task = toy_task(model, tagged, labels=("B-THING", "O"), metrics=ENTITY_F1)
    (phase,) = Tagging(model, task, Ranks(CPU), TrainSettings(compile=True, batch_size=8, steps=10)).phases
    batches = [batch for number in range(10) for batch in phase.load_step(number).micro_batches]
    assert len({int((batch.masked_labels >= 0).sum()) for batch in batches}) > 2
    assert len({(len(batch.input_ids), len(batch.masked_labels)) for batch in batches}) == 1


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "distilbert"])
def test_entities_are_learned_also_past_the_longest_row(model, architecture):
    def tagged(words, special):
        return Example(["\u200b", *words], None, [1, *(int(word not in special) for word in words)])

    replace_encoder(model, architecture)
    task = toy_task(model, tagged, labels=("B-THING", "O"), metrics=ENTITY_F1)
    scores = scores_of(model, task, epochs=4, learning_rate=5e-3, length=8, keep_model=True)
    assert (scores["entity_f1"], scores["floor"]) == (1, {"entity_f1": 0})
    kept = transformers.pipeline("ner", str(model.parent / "out/models/toy"))
    words, _, tags = task.dev[0]
    wanted = [word for word, tag in zip(words[:5], tags, strict=False) if tag == 0]
    assert [entity["word"] for entity in kept(" ".join(words[:5]))] == wanted != []


def replace_encoder(model, architecture, **values):
    """With one of another family that has no head, and whose tokenizer names no limit."""
    size = json.loads((model / "config.json").read_text())["vocab_size"]
    sizes = {"vocab_size": size, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    config = transformers.AutoConfig.for_model(
        architecture, **sizes, **ids, intermediate_size=64, hidden_dim=64, **values
    )
    transformers.AutoModel.from_config(config).save_pretrained(model)
    (model / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "TokenizersBackend", **BERT_SPECIALS}))


def test_a_long_row_is_read_whole(model):
    draw = random.Random(0)
    rows = [Example("the " * 130 + ("is" if label else "the"), None, label) for label in draw.choices([0, 1], k=48)]
    task = Task(name="toy", train=rows[:32], dev=rows[32:], labels=("no", "yes"), metrics=("accuracy",))
    tuned = Classification(model, task, Ranks(CPU), TrainSettings())
    assert {len(ids) for ids in tuned.train_rows["input_ids"].to_pylist()} == {133}
    assert tuned.result(task).model_dump(include={"length", "cut_rows"}) == {
        "length": 512,
        "cut_rows": {"train": 0, "dev": 0},
    }


@pytest.mark.parametrize(
    ("architecture", "asked", "length"), [("bert", None, 40), ("bert", 99, 40), ("bert", 20, 20), ("roberta", None, 39)]
)
def test_cut_rows_are_counted_and_the_kept_model_cuts_as_training_did(model, architecture, asked, length):
    replace_encoder(model, architecture, max_position_embeddings=40, type_vocab_size=1)
    rows = [Example("the " * (tokens - 2), None, tokens % 2) for tokens in (5, length, length + 1, 300)]
    task = Task(name="toy", train=rows, dev=rows[:3], labels=("Co", "CO"), metrics=("accuracy",))
    scores = scores_of(model, task, length=asked, keep_model=True)
    assert (scores["length"], scores["cut_rows"]) == (length, {"train": 2, "dev": 1})

    kept = transformers.pipeline("text-classification", str(model.parent / "out/models/toy"), top_k=None)
    assert kept.tokenizer.model_max_length == length
    assert {each["label"] for each in kept([rows[3].first], truncation=True)[0]} == {"Co", "CO"}


def test_every_model_folder_has_the_same_portable_files_and_follows_the_umask(model, tmp_path):
    umask = os.umask(0o027)
    try:
        export(transformers.AutoModel.from_pretrained(model), model, tmp_path / "encoder")
        scores_of(model, keep_model=True)
    finally:
        os.umask(umask)
    for folder in (tmp_path / "encoder", tmp_path / "out/models/mrpc"):
        names = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
        assert {file.name: file.stat().st_mode & 0o777 for file in folder.iterdir()} == dict.fromkeys(names, 0o640)
        config = json.loads((folder / "tokenizer_config.json").read_text())
        assert (config["tokenizer_class"], config["model_max_length"]) == ("PreTrainedTokenizerFast", 512)
        assert "token_type_ids" in config["model_input_names"]
        assert json.loads((folder / "tokenizer.json").read_text())["truncation"] is None


def write_japanese_tokenizer(model, **options):
    (model / "tokenizer.json").unlink()
    shutil.copy(model.parent / "vocab.txt", model)
    (model / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertJapaneseTokenizer"} | options))


def test_a_tokenizer_that_is_written_in_python_is_kept_with_its_own_class(model):
    write_japanese_tokenizer(model)
    scores_of(model, keep_model=True)
    given, kept = map(transformers.AutoTokenizer.from_pretrained, (model, model.parent / "out/models/mrpc"))
    assert (type(kept), kept.model_max_length) == (type(given), 512)
    assert kept("the is").input_ids == given("the is").input_ids


@pytest.mark.parametrize("length", [5, 64])
def test_a_tokenizer_that_is_written_in_python_tags_the_same_tokens(model, length):
    examples = [Example(["\u200b", "the", "bakers", "old", "boats", "miners"], None, [1, 0, 2, 0, 1, 2])] * 2
    examples.append(Example(["\u200b"], None, [1]))
    config = transformers.AutoConfig.from_pretrained(model)
    wanted = tagged_rows(examples, load_auto_tokenizer(model, config), length)
    write_japanese_tokenizer(model)
    assert not (written_in_python := load_auto_tokenizer(model, config)).is_fast
    assert tagged_rows(examples, written_in_python, length) == wanted


@pytest.mark.skipif(find_spec("fugashi") is not None, reason="MeCab's package is installed")
def test_a_tokenizer_whose_package_is_missing_is_named(model):
    write_japanese_tokenizer(model, word_tokenizer_type="mecab")
    with pytest.raises(UserError, match=r"BertJapaneseTokenizer in .* needs a package .*fugashi"):
        scores_of(model)


def test_a_sentencepiece_model_that_cannot_be_read_is_explained(model):
    (model / "tokenizer.json").rename(model / "sentencepiece.bpe.model")
    (model / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "XLMRobertaTokenizer"}))
    with pytest.raises(UserError, match="sentencepiece"):
        scores_of(model)


def test_evaluation_runs_in_the_precision_that_is_chosen_for_the_device(model, monkeypatch):
    choose, used = fast_path.choose_arithmetic, set()
    monkeypatch.setattr(fast_path, "choose_arithmetic", lambda asked, *a, **k: choose(asked or "fp16", *a, **k))
    monkeypatch.setattr(torch, "autocast", lambda device, dtype=None, **k: used.add(dtype) or nullcontext())
    assert scores_of(model)["seeds"][0]["precision"] == "fp16"
    assert used - {None} == {torch.float16}
    assert scores_of(model, in_fp32=True)["seeds"][0]["precision"] == "fp32"


def test_a_modernberts_own_rotation_is_written_where_transformers_4_reads_it(model):
    layers = ["full_attention"] * 2
    replace_encoder(model, "modernbert", local_rope_theta=160_000.0, layer_types=layers)
    scores_of(model, keep_model=True)
    config = json.loads((model.parent / "out/models/mrpc/config.json").read_text())
    assert (config["local_rope_theta"], config["global_attn_every_n_layers"]) == (160_000, 1)
    assert "global_rope_theta" not in config


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "roberta", "xlm-roberta", "distilbert"])
def test_a_model_with_no_masked_lm_head_guesses_no_words(model, architecture):
    replace_encoder(model, architecture)
    with pytest.raises(UserError, match="no masked-LM head"):
        guesses(model, "the [MASK]", 1)


def test_a_learnable_task_is_learned(model):
    scores = scores_of(model, seeds=2, epochs=12, learning_rate=5e-3)
    assert scores["accuracy"] > 0.95 > 0.7 > scores["floor"]["accuracy"]
    assert TaskScores(**scores).one_answer_warning("mrpc") is None


def test_a_model_with_one_answer_is_called_out(model):
    weights = load_file(model / "model.safetensors")
    weights["bert.pooler.dense.weight"].zero_()
    weights["bert.pooler.dense.bias"].fill_(1)
    save_file(weights, model / "model.safetensors")
    assert "gave one answer" in TaskScores(**scores_of(model, learning_rate=1e-12)).one_answer_warning("mrpc")


def test_missing_encoder_weights_are_an_error(model):
    weights = load_file(model / "model.safetensors")
    del weights["bert.encoder.layer.1.output.dense.weight"]
    save_file(weights, model / "model.safetensors")
    with pytest.raises(UserError, match=r"lacks 1 encoder weights.*layer\.1\.output\.dense\.weight"):
        scores_of(model)


def test_weights_of_another_shape_are_an_error(model):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"intermediate_size": 8}))
    with pytest.raises(UserError, match="encoder weights"):
        scores_of(model)


def test_a_missing_tokenizer_or_a_cut_file_is_an_error(model):
    for file in model.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match="no tokenizer"):
        scores_of(model)
    (model / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="cannot be loaded"):
        scores_of(model)


@pytest.mark.slow
def test_the_public_bert_tiny_reaches_its_known_mrpc_accuracy(real_data, tmp_path):
    options = ["--mrpc", real_data / "mrpc", "--seeds", 3, "--epochs", 3, "--learning-rate", 3e-4, "--home", tmp_path]
    mrpc = run("evaluate", "google/bert_uncased_L-2_H-128_A-2", *options, "--json", HF_HUB_OFFLINE="0").json["tasks"][
        "mrpc"
    ]
    assert mrpc["accuracy"] >= 0.72
    assert mrpc["floor"] == pytest.approx({"accuracy": 0.684, "f1": 0.812}, abs=1e-3)


def test_fill_mask_gives_the_guesses_of_transformers_own_pipeline(model):
    ours = guesses(model, "the [mask] is <mask> .", 3)
    theirs = transformers.pipeline("fill-mask", str(model), top_k=3)("the [MASK] is [MASK] .")
    assert [[each["probability"] for each in mask] for mask in ours] == [
        pytest.approx([each["score"] for each in mask]) for mask in theirs
    ]
    assert [each["word"] for each in ours[0]] == [each["token_str"] for each in theirs[0]]
    with pytest.raises(UserError, match="Shorten it"):
        guesses(model, "[MASK] " * 600, 3)
