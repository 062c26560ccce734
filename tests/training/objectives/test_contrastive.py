import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

from bert_core.errors import UserError
from bert_core.files import file_digest
from bert_core.hardware.devices import Workers
from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from bert_pipeline.plan.start_model import check_start, fitted_to_start
from corpus.balance import BalanceJob
from corpus.preprocess import PreprocessJob
from corpus.sources.files import CorpusFile
from corpus.tokenizer.files import load_tokenizer
from corpus.tokenizer.importing import import_tokenizer
from tests.support.any_model import write_any_model
from tests.support.tables import table
from tests.support.toy_tasks import WORDS, scored, write_collection, write_encoder, write_records
from tests.support.training import CPU, changed, interrupt, metrics, on_workers, train, weights
from training.data.loader import SampleStream
from training.engine.ranks import Ranks
from training.export.huggingface import export_checkpoint
from training.jobs import PhaseData, RescoreJob, TrainJob
from training.prediction.predictor import Predictor

TEXTS = ["bada debo fiku", "gosa " * 100, "Apple."]


def job_on(root, model, corpus, *overrides, recipe="embed", dev_texts=()):
    overrides = [
        "train.batch_size=16",
        "corpus.heldout_fraction=0.2",
        "samples.length=64",
        "train.precision=fp32",
        *overrides,
    ]
    settings, store = resolve_settings(recipe, overrides, init_from=str(model)), Store(root / "store")
    tokenizer, file = import_tokenizer(store, str(model)), CorpusFile.local(corpus, file_digest(corpus))
    samples, shards, start = root / "samples", root / "shards", check_start(settings, model, tokenizer, store)
    file = file.model_copy(update={"options": file.options.for_file(corpus.name)})
    fields = {"tokenizer_key": tokenizer.manifest.key, "evaluation_sentences": dev_texts}
    files = [file.finding_queries() if settings.trains_embedder else file]
    tokens = PreprocessJob(store=store, folder=samples, settings=settings, files=files, **fields).run()["train_tokens"]
    for folder in (shards, root / "output"):
        folder.mkdir()
    rows = BalanceJob(parts=samples / "train", tokens=tokens, settings=settings.balance, folder=shards).run()["rows"]
    return TrainJob(
        settings=fitted_to_start(settings, start),
        workers=Workers(1),
        start=start,
        data=[PhaseData(shards=shards, heldout=samples / "heldout", rows=rows, tokens=tokens)],
        tokenizer=samples / "tokenizer",
        token_counts=samples / "token-counts.npy",
        checkpoints=root / "key.checkpoints",
        folder=root / "output",
    )


@pytest.fixture
def encoder(store, tmp_path):
    return write_encoder(tmp_path / "encoder", store)


@pytest.fixture
def corpus(tmp_path):
    return write_collection(tmp_path / "search") / "corpus.jsonl"


def assert_same_vectors(folder):
    theirs, ours = SentenceTransformer(str(folder), device="cpu"), Predictor(folder)
    for role, encode in (("text", theirs.encode), ("query", theirs.encode_query), ("document", theirs.encode_document)):
        np.testing.assert_allclose(ours.embed(TEXTS, role), encode(TEXTS), atol=1e-5)


def assert_same_training(first, second):
    for name, values in weights(first).items():
        # The keys' bias changes no output, so its gradient is rounding error, which Adam enlarges.
        if not name.endswith("key.bias"):
            torch.testing.assert_close(weights(second)[name], values, atol=3e-4, rtol=0, msg=name)
    assert metrics(second)["heldout_loss"] == pytest.approx(metrics(first)["heldout_loss"], abs=1e-4)


def test_an_embedder_is_learned_from_a_corpus_and_sentence_transformers_gives_its_vectors(encoder, corpus, tmp_path):
    job = job_on(tmp_path, encoder, corpus, "train.steps=60", "train.learning_rate=3e-3")
    found, model = train(job), job.folder / "model"
    assert found["heldout_loss"] < found["curve"][0]["heldout_loss"] - 0.5 < found["chance_loss"]
    before, after = (scored(each, corpus.parent, tmp_path / name) for name, each in (("a", encoder), ("b", model)))
    assert after["ndcg_at_10"] > before["ndcg_at_10"] + 0.05
    assert_same_vectors(model)
    assert json.loads((model / "config.json").read_text())["attention_probs_dropout_prob"] == 0.1

    export_checkpoint(job.checkpoints / "step-00000060", tmp_path / "exported")
    np.testing.assert_allclose(
        SentenceTransformer(str(tmp_path / "exported")).encode(TEXTS), Predictor(model).embed(TEXTS), atol=1e-5
    )
    losses = RescoreJob(model=model, heldout=job.data[0].heldout, objective="contrastive", use_gpu=False).run()
    assert sum(losses["sums"]) / sum(losses["targets"]) == pytest.approx(found["heldout_loss"], abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "modernbert", "roberta", "distilbert", "megatron-bert"])
def test_micro_batches_give_the_gradient_of_the_whole_batch_in_transformers(family, store, corpus, tmp_path):
    model = write_any_model(tmp_path / "model", family, store)
    job = job_on(tmp_path, model, corpus, "train.steps=1", "train.micro_batch_tokens=200")
    objective, theirs = job.objective(Ranks(CPU)), transformers.AutoModel.from_pretrained(model).eval()
    step = objective.phases[0].load_step(0)
    objective.runner.model.train()
    loss = objective.runner.accumulate(step)

    sequences = {}
    for batch in step.micro_batches:
        sequences |= zip(batch.sequence_labels.tolist(), batch.input_ids.split(batch.lengths), strict=True)
    vectors = torch.stack([theirs(sequences[place][None]).last_hidden_state[0].mean(0) for place in sorted(sequences)])
    cosines = torch.cosine_similarity(vectors[:-16, None], vectors[None, -16:], dim=2)
    wanted = torch.nn.functional.cross_entropy(
        20 * cosines.masked_fill(~step.matches.are_rivals, -9), step.matches.passages
    )
    wanted.backward()
    assert (len(step.micro_batches) > 3, loss.item()) == (True, pytest.approx(wanted.item(), abs=1e-4))
    for (name, ours), their in zip(objective.model.named_parameters(), theirs.parameters(), strict=True):
        if their.grad is not None:
            torch.testing.assert_close(ours.grad, their.grad, atol=1e-4, rtol=1e-3, msg=name)


def test_a_resumed_run_with_other_micro_batches_ends_with_the_same_model(encoder, corpus, tmp_path):
    job = job_on(tmp_path, encoder, corpus, "train.steps=10")
    train(job)
    interrupt(changed(job, "resumed", micro_batch_tokens=150), 6)
    resumed = job.model_copy(update={"folder": tmp_path / "resumed", "checkpoints": tmp_path / "resumed.checkpoints"})
    assert train(resumed)["resumed_from_step"] == 5
    assert_same_training(job, resumed)


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_model(encoder, corpus, tmp_path):
    job = job_on(tmp_path, encoder, corpus, "train.steps=6")
    train(job)
    others = [
        changed(job, "whole"),
        changed(job, "parts", micro_batch_tokens=150),
        changed(job, "sharded", zero_stage=3, micro_batch_tokens=150),
    ]
    on_workers(3, *((each, None) for each in others))
    for other in others:
        assert_same_training(job, other)


@pytest.mark.parametrize(
    ("recipe", "mode"), [("embed", "cls"), ("embed", ("max", "weightedmean")), ("adapt", "lasttoken")]
)
def test_a_model_keeps_its_own_pooling_layers_prompts_and_length(encoder, corpus, tmp_path, recipe, mode):
    pooling = Pooling(32, mode)
    modules = [
        Transformer(str(encoder), max_seq_length=20),
        pooling,
        Dense(pooling.pooling_output_dimension, 8),
        Normalize(),
    ]
    SentenceTransformer(modules=modules, prompts={"query": "oslo ", "document": "lima "}).save(str(tmp_path / "own"))
    job = job_on(tmp_path, tmp_path / "own", corpus, "train.steps=2", recipe=recipe)
    train(job)
    loaded = SentenceTransformer(str(job.folder / "model"))
    assert (loaded[1].pooling_mode, loaded.max_seq_length, loaded.prompts["query"], len(loaded)) == (
        mode,
        20,
        "oslo ",
        4,
    )
    assert_same_vectors(job.folder / "model")
    assert job.settings.train.learning_rate == {"embed": 2e-5, "adapt": 1e-3}[recipe]
    assert job.settings.train.start_share == {"embed": 0.5, "adapt": 0.4}[recipe]


def texts_of_samples(job):
    decode = load_tokenizer(job.tokenizer.path).decode
    rows = [row for part in (job.data[0].shards, job.data[0].heldout) for row in pq.read_table(part.path).to_pylist()]
    cuts = [(row["input_ids"], row["second_segment_start"], row["is_pair"]) for row in rows]
    return sorted((decode(ids[:cut]), decode(ids[cut:]), is_pair) for ids, cut, is_pair in cuts)


def test_pairs_are_taken_as_they_are_but_for_a_tasks_queries(encoder, tmp_path):
    pairs = [(f"{word} {WORDS[n % 2]}", f"apple {WORDS[n // 2]} pear") for n, word in enumerate(WORDS[:30])]
    (file := tmp_path / "pairs.csv").write_bytes(table([["Question", "Answer"], *pairs], ";"))
    job = job_on(tmp_path, encoder, file, "train.steps=1", dev_texts=(pairs[0][0].upper(),))
    assert texts_of_samples(job) == sorted((*pair, 1) for pair in pairs[1:])

    steps = job.objective(Ranks(CPU)).steps_of(None, None)
    rows = SampleStream(job.data[0].shards.files(), 0).take(0, job.data[0].rows)
    passages = [tuple(ids[4:]) for ids in rows["input_ids"].to_pylist()]
    are_rivals = [
        [theirs != own or at == row for at, theirs in enumerate(passages)] for row, own in enumerate(passages)
    ]
    assert steps(rows).matches.are_rivals.tolist() == are_rivals != np.ones_like(are_rivals).tolist()


def test_a_pair_that_is_labelled_as_no_match_is_left_out_and_of_several_passages_the_first_is_taken(encoder, tmp_path):
    records = [
        {"query": word, "pos": [f"{word} pear", "plum"], "answer": "oslo", "label": n % 2}
        for n, word in enumerate(WORDS[:20])
    ]
    job = job_on(tmp_path, encoder, write_records(tmp_path / "a.jsonl", records))
    assert texts_of_samples(job) == sorted((word, f"{word} pear", 1) for word in WORDS[1:20:2])


def test_a_title_goes_with_each_passage_of_its_document_and_is_not_in_its_text(encoder, tmp_path):
    records = [{"title": f"{word} plum", "text": f"{word} plum " + "pear " * 100} for word in WORDS[:9]]
    job = job_on(
        tmp_path,
        encoder,
        write_records(tmp_path / "a.jsonl", [*records, {"text": "oslo lima"}, {"title": "Pear", "text": "apple"}]),
        dev_texts=("pear",),
    )
    halves = [(f"{word} plum", " ".join(["pear"] * 50), 0) for word in WORDS[:9]]
    assert texts_of_samples(job) == sorted([*halves, *halves, ("", "oslo lima", 0)])


@pytest.mark.parametrize(
    "setting", ["tokenizer.relearn=true", "train.batch_size=1", "balance.emit=hdf5", "model.init_from=null"]
)
def test_a_setting_that_an_embedder_cannot_use_is_refused(setting):
    with pytest.raises(UserError, match=r"embedder|--init-from"):
        resolve_settings("embed", [setting])
