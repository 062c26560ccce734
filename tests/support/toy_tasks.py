"""Small tasks of every kind, which a tiny model learns in seconds, and a collection to search."""

import json
import random

from bert_core.settings import EvaluateSettings
from bert_core.settings.options import resolve_settings
from corpus.labelled.own_task import read_own_task
from corpus.tokenizer.files import BERT_SPECIALS
from corpus.tokenizer.importing import import_tokenizer
from tests.support.prepared import tiny_settings
from training.export.huggingface import export
from training.jobs import EvaluateJob, Start
from training.model.build import pretraining_model

FRUITS, CITIES = ["apple", "pear", "plum"], ["oslo", "lima"]
WORDS = [f"{first}{second}" for first in "bdfgklmn" for second in ("ada", "ebo", "iku", "osa", "ume", "ari", "enu")]


def write_encoder(folder, store):
    """Writes an untrained BERT that reads 64 tokens, with a token for each of the tasks' words."""
    folder.mkdir(parents=True)
    (words := folder.with_name("vocab.txt")).write_text(
        "\n".join([*BERT_SPECIALS.values(), ".", *FRUITS, *CITIES, *WORDS])
    )
    tokenizer = import_tokenizer(store, str(words)).folder
    settings = tiny_settings("samples.objective=mlm", "model.dropout=0.1", "model.attention_dropout=0.1")
    export(pretraining_model(settings, tokenizer, Start(positions=64)), tokenizer, folder)
    return folder


def record_of(kind, draw):
    """A tenth of the classes are wrong, so that a score says more than 1.0 does. Some texts are too long to read."""
    words = draw.choices([*FRUITS, *CITIES, *WORDS[:9]], k=draw.choice([4, 6, 9, 9, 9, 9, 9, 9, 9, 80]))
    text, has_fruit = " ".join(words), "apple" in words[:9]
    if kind == "tags":
        return {
            "tokens": words,
            "ner_tags": ["B-City" if word in CITIES and draw.random() < 0.9 else "O" for word in words],
        }
    if kind == "labels":
        return {"text": text, "labels": [word.title() for word in FRUITS if word in words]}
    if kind == "score":
        return {"text": text, "score": 100.5 + 40 * has_fruit}
    label = ["Plain", "FRUIT"][has_fruit != (draw.random() < 0.1)]
    return (
        {"premise": text, "hypothesis": words[0], "label": label} if kind == "pairs" else {"text": text, "label": label}
    )


def write_records(file, records):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def write_task(folder, kind, rows=400):
    draw = random.Random(0)
    for name, count in (("train", rows), ("dev", 80)):
        write_records(folder / f"{name}.jsonl", [record_of(kind, draw) for _ in range(count)])
    return folder


def scored(model, task_folder, output, **settings):
    """Evaluates the model on the task as a run does, and returns its scores."""
    task = read_own_task(str(task_folder), resolve_settings())
    settings = EvaluateSettings(**{"seeds": 1, "epochs": 6, "learning_rate": 5e-3} | settings)
    return EvaluateJob(settings=settings, model=model, tasks=[task], folder=output).run()[task.name]


def write_collection(folder, documents=120):
    """Each document has a few words of its own, which its title and its query are made of."""
    draw, corpus, queries, judgments = random.Random(0), [], [], ["query-id\tcorpus-id\tscore"]
    for number in range(documents):
        own = draw.sample(WORDS, 4)
        corpus.append({"_id": f"d{number}", "title": " ".join(own[:2]), "text": " ".join(draw.choices(own, k=40))})
        if number % 3 == 0:
            queries.append({"_id": f"q{number}", "text": " ".join(own[1:])})
            judgments += [f"q{number}\td{number}\t2", *(f"q{number}\td{number + n}\t{2 - n}" for n in (1, 2))]
    write_records(folder / "corpus.jsonl", corpus)
    write_records(folder / "queries.jsonl", queries)
    (folder / "qrels").mkdir()
    (folder / "qrels/test.tsv").write_text("\n".join(judgments))
    return folder
