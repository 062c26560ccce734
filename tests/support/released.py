"""The runs of the stored workspace, and the keys of the built-in recipes.

A release writes both into a new folder of fixtures, which is never rewritten: `python -m tests.support.released DIR`.
"""

import json
import random
import shutil
import signal
import sys
import tarfile
import tempfile
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

from bert_core.recipes import built_in_recipes
from bert_core.settings.options import resolve_settings
from bert_core.storage.manifest import FileEntry, Manifest
from bert_core.storage.record import in_phase
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.plan import keys
from bert_pipeline.plan.plan import make_plan
from bert_pipeline.plan.request import Request
from bert_pipeline.plan.training_plan import LabelledData, TrainingPlan
from bert_pipeline.stage_results import Samples, Shards
from corpus.labelled.task import write_task
from tests.support import texts
from tests.support.commands import Command, run, wait_until

SMALL = """
tokenizer: {vocab_size: 160}
model: {layers: 1, hidden_size: 16, heads: 2}
"""
RECIPES = {
    "finished": """
note: Most settings differ from their defaults here.
corpus: {weights: [1, 2], text_field: text, encoding: utf-8, max_bad_share: 0.1, language: en, heldout_fraction: 0.1}
tokenizer: {vocab_size: 160, lowercase: false, strip_accents: true}
samples: {objective: mlm-nsp, length: 32, duplicates: 2, short_probability: 0.2, static_masks: true, bin_size: 16}
balance: {shards: 2, seed: 1, emit: lddl}
model: {layers: 1, hidden_size: 16, heads: 2, intermediate_size: 32, init_std: 0.05, frequency_bias: true}
train: {steps: 40, batch_size: 8, optimizer: lamb, learning_rate: 1e-2, schedule: cosine, constant: 0.1, seed: 2,
  whole_word_masking: true, max_predictions: 5, precision: fp32, device: cpu, workers: 1, log: dllogger}
phase2: {length: 64, steps: 10, batch_size: 4, learning_rate: 1e-3}
evaluate: {seeds: 2, epochs: 2, batch_size: 8, learning_rate: 1e-2, length: 32, keep_model: true, baselines: start}
card: {licence: CC0}
""",
    "paused": f"""{SMALL}
samples: {{length: 32}}
train: {{steps: 600, batch_size: 8, learning_rate: 3e-3, checkpoint_every: 50, precision: fp32}}
evaluate: {{tasks: []}}
""",
    "nightly": f"""{SMALL}
corpus: {{heldout_fraction: 0.1}}
samples: {{length: 32}}
train: {{steps: 150, batch_size: 16, learning_rate: 1e-2}}
evaluate: {{seeds: 1, epochs: 4, learning_rate: 1e-2}}
""",
}
INPUTS = {
    "finished": ["--corpus=text/a.jsonl", "--corpus=text/b.jsonl", "--task=labelled.csv"],
    "paused": ["--corpus=text"],
    "nightly": ["--corpus=nights", "--task=labelled.csv", "--nightly=continue"],
}


def options_of(name, home="home"):
    """Returns the options of one stored run. Its paths start from the folder that the archive was unpacked into."""
    return ["--home", home, f"--recipe={name}.yaml", *INPUTS[name], "--backup=backup", "--json"]


def write_documents(path, seed):
    draw = random.Random(seed)

    def sentence():
        return f"{texts.sentence(draw)[:-1]} in {draw.randrange(1900, 2000)} with {draw.randrange(2, 99)} friends."

    return texts.write_corpus(path, [" ".join(sentence() for _ in range(draw.randint(3, 6))) for _ in range(120)])


def write_workspace(archive):
    with tempfile.TemporaryDirectory(prefix="example-") as scratch:
        root = Path(scratch)
        for seed, name in enumerate(["text/a", "text/b", "nights/1"]):
            write_documents(root / f"{name}.jsonl", seed)
        texts.write_labelled(root / "labelled.csv")
        for name, recipe in RECIPES.items():
            (root / f"{name}.yaml").write_text(recipe.lstrip())

        with Command("run", *options_of("paused"), cwd=root) as paused:
            wait_until(lambda: list(root.glob("home/store/train/*/step-*0")) or paused.status is not None, 900)
            paused.process.send_signal(signal.SIGUSR1)
            assert json.loads(paused.wait().stdout)["status"] == "paused", paused.stderr
        results = {"finished": run("run", *options_of("finished"), cwd=root).json}
        results["first night"] = run("run", *options_of("nightly"), cwd=root).json
        write_documents(root / "nights/2.jsonl", seed=3)
        results["second night"] = run("run", *options_of("nightly"), cwd=root).json
        (root / "results.json").write_text(json.dumps(results, indent=2))

        for of_this_machine in ("logs", "prefect", "ray"):
            shutil.rmtree(root / "home" / of_this_machine, ignore_errors=True)
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(root, ".")


def specs_of(recipe, folder, overrides=()):
    """Returns a recipe's run record and each stage's spec, for fixed inputs and with nothing built or fetched."""
    with chdir(folder):
        Path("model").mkdir(exist_ok=True)
        Path("model/config.json").write_text(json.dumps({"model_type": "bert", "max_position_embeddings": 512}))
        Path("model/model.safetensors").write_text("These bytes are only hashed.")
        texts.write_vocabulary(Path("model"))
        texts.write_corpus(Path("text.jsonl"), texts.documents(20))
        given = resolve_settings(recipe)
        settings = resolve_settings(
            recipe,
            list(overrides),
            corpus=None if given.train.mode == "finetune" else "text.jsonl",
            tokenizer=given.tokenizer.source and "model/vocab.txt",
            init_from=given.model.init_from and "model",
            mrpc=str(texts.write_mrpc(Path("mrpc"))),
            until="balance",  # With a later stage, the published recipes ask for a GPU.
        )
        workspace = Workspace(folder / "home")
        plan = make_plan(Request(settings, workspace))

    def write_tasks(output):
        for task in plan.downloaded_tasks.values():
            write_task(task, output)
        return {
            "files": [{"name": "", "digest": "", "size": 0, "key": None, "max_documents": None} for _ in plan.sources]
        }

    store, found = workspace.store, {"download": keys.download(plan)}
    corpus = keys.corpus_in(store.build(found["download"], write_tasks), plan, store)
    if settings.is_finetuning:
        training = TrainingPlan(settings, plan.start, LabelledData(corpus.output, plan.tokenizer), store)
        return plan.record, found | {"train": training.spec}
    phases, files = range(len(settings.phases)), ["train/0", "heldout/0", "heldout-documents/0", "tokenizer/0"]
    samples = Samples.of([_output_with(files, phase) for phase in phases])
    shards = Shards.of([_output_with(["shard"], phase) for phase in phases], samples)
    for phase in phases:
        found[in_phase("preprocess", phase)] = keys.preprocess(corpus, plan, phase, store)
        found[in_phase("balance", phase)] = keys.balance(samples.phases[phase], settings.balance)
    found["train"] = TrainingPlan(settings, plan.start, shards, store).spec
    if plan.tasks:
        found["evaluate"] = keys.evaluate("a model's digest", keys.task_digests(corpus, samples, plan), settings)
    return plan.record, found


def _output_with(names, phase):
    files = [FileEntry(path=name, size=0, sha256=f"{name} of phase {phase}", modified_ns=0) for name in names]
    return Output(Path(), Manifest(kind="given", version=1, key="given", files=files))


def write_keys(file):
    by_recipe = {}
    for recipe in built_in_recipes():
        with tempfile.TemporaryDirectory() as scratch:
            record, specs = specs_of(recipe, Path(scratch))
        stages = {name: {"key": spec.key, **asdict(spec)} for name, spec in specs.items()}
        by_recipe[recipe] = {"run": record.name, "request": record.request, "stages": stages}
    file.write_text(json.dumps(by_recipe, indent=1) + "\n")


if __name__ == "__main__":
    write_keys(Path(sys.argv[1], "keys.json"))
    write_workspace(Path(sys.argv[1], "workspace.tar.xz"))
