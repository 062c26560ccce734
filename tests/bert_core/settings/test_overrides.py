import codecs
import re
from pathlib import Path

import pytest

from bert_core.errors import UserError
from bert_core.hardware.devices import Devices, Workers, choose_workers
from bert_core.recipes import built_in_recipes
from bert_core.settings import LATER_PHASES, TrainSettings
from bert_core.settings.options import resolve_settings
from bert_core.settings.overrides import setting_names


@pytest.mark.parametrize("recipe", built_in_recipes())
def test_every_built_in_recipe_is_valid_and_names_a_corpus(recipe):
    brings_its_own = recipe in ("nlpl-phase1", "intel-bert-large", "accelerate-mrpc", "new-language", "embed")
    assert bool(resolve_settings(recipe).corpus.sources) != brings_its_own


def test_bert_base_takes_the_fast_path_and_says_so():
    settings = resolve_settings("bert-base")
    assert (settings.model.attention_dropout, settings.train.device) == (0, "gpu")
    assert "no attention dropout" in settings.note


def test_overriding_one_setting_keeps_the_rest_of_its_section():
    settings = resolve_settings("demo", ["train.learning_rate=5e-4", "train.steps=7"], steps=9, tokenizer="")
    assert (settings.train.learning_rate, settings.train.steps, settings.train.mask_rate) == (5e-4, 9, 0.3)
    assert settings.tokenizer.source is None


def test_values_are_read_by_the_type_of_their_setting():
    settings = resolve_settings("demo", ["corpus.language=no", "train.betas=[0.8, 0.9]", "evaluate.tasks=[]"])
    assert (settings.corpus.language, settings.train.betas, settings.evaluate.tasks) == ("no", (0.8, 0.9), [])


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.learning_rat=1", "nearest is 'train.learning_rate'"),
        ("extend=demo", "nearest is 'extends'"),
        ("train.lr=1", "nearest is 'train.learning_rate'"),
        ("learning_rate=1", "nearest is 'train.learning_rate'"),
        ("model.steps=1", "nearest is 'train.steps'"),
        ("train.steps=0", "train.steps: Input should be greater than 0"),
        ("train.learning_rate=nan", "train.learning_rate"),
        ("train.steps", "no '='"),
        ("model.heads=3", "does not split into 3 heads"),
        ("samples.objective=mlm-nsp", "no next-sentence head"),
        ("extends=adapt", "belongs in a recipe file"),
        ("until=trian", "'train'"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(UserError, match=message):
        resolve_settings("demo", assignment)


@pytest.mark.parametrize("url", ["https://me:hunter2@example.org/a", "https://example.org/a?X-Amz-Signature=hunter2"])
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(UserError, match="credentials") as refusal:
        resolve_settings("demo", corpus=[url])
    assert "hunter2" not in str(refusal.value)


def test_where_and_how_fast_are_not_keyed():
    plain = resolve_settings("demo", task="mrpc").keyed()
    assert (
        resolve_settings("demo", "train.micro_batch_tokens=99", workers=3, backup="s3://b", mrpc="x").keyed() == plain
    )
    assert resolve_settings("demo", task="mrpc", steps=3).keyed() != plain


def test_the_demos_baseline_and_epochs_go_with_its_task():
    own, same = (resolve_settings("demo", task=task).evaluate for task in ("mrpc", "word-order"))
    assert (own.baselines, own.epochs, same) == (None, None, resolve_settings("demo").evaluate)


def test_three_given_epochs_are_told_from_the_default():
    assert resolve_settings("adapt", "evaluate.epochs=3").keyed() != resolve_settings("adapt").keyed()


@pytest.mark.parametrize(("tokens", "passes"), [(10**4, 30), (10**6, 15), (10**8, 3)])
def test_adapt_repeats_a_small_corpus_more_often_unless_the_length_is_given(tokens, passes):
    assert resolve_settings("adapt").train.in_steps(3200, tokens).steps == 100 * passes
    assert resolve_settings("adapt", "train.epochs=3").train.in_steps(3200, tokens).steps == 300


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_recipe_file_means_the_same_however_it_was_saved_and_wherever_it_runs(tmp_path, encode):
    recipe = tmp_path / "mine.yaml"
    recipe.write_bytes(
        encode("corpus:\n  sources: text/*.txt\n  language: no\n\ntokenizer:\n  source: org/name\nmodel:\n")
    )
    settings = resolve_settings(str(recipe))
    assert settings.corpus.sources == [f"{tmp_path}/text/*.txt"]
    assert (settings.corpus.language, settings.tokenizer.source) == ("no", "org/name")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  steps: 1\n  steps: 2\n", "line 3: train.steps is set twice"),
        ("train:\n\tsteps: 1\n", "line 2 is not valid YAML"),
        ("", "is no recipe"),
        ("extends: other.yaml\n", "extends takes one built-in recipe: accelerate-mrpc, adapt"),
        ("extends: [adapt, demo]\n", "extends takes one built-in recipe"),
        ("train:\n  steps: &loop [*loop]\n", "nothing nested"),
        pytest.param(f"train:\n  steps: {3000 * '['}{3000 * ']'}\n", "is nested too deeply", id="deep"),
    ],
)
def test_a_bad_recipe_file_is_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        resolve_settings(str(tmp_path / "mine.yaml"))


def test_a_recipe_file_extends_a_built_in_one_as_overrides_would(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("extends: adapt\ncorpus: {sources: text}\ntrain: {steps: 9}\n")
    expected = resolve_settings("adapt", corpus=str(tmp_path / "text"), steps=9)
    assert resolve_settings(file) == expected.model_copy(update={"recipe": str(file)})
    assert resolve_settings(file, "train.epochs=2").train.epochs == 2


def test_fine_tuning_drops_the_recipes_corpus_but_refuses_the_users():
    assert resolve_settings("adapt", "train.mode=finetune").corpus.sources == []
    assert resolve_settings("bert-large", "train.mode=finetune", init_from="org/model").is_finetuning
    with pytest.raises(UserError, match=r"corpus\.sources is for pre-training"):
        resolve_settings("adapt", "train.mode=finetune", corpus="text")


def test_a_runs_length_is_given_in_one_unit_and_an_override_replaces_the_recipes():
    def steps(recipe, *given, **options):
        return resolve_settings(recipe, list(given), **options).train.in_steps(rows=1000, tokens=100_000).steps

    assert [steps("adapt"), steps("adapt", steps=5), steps("adapt", "train.tokens=3.2e4")] == [938, 5, 10]
    assert steps("demo", "train.epochs=0.32") == 10
    with pytest.raises(UserError, match=r"train\.steps and train\.epochs each give"):
        steps("demo", "train.epochs=1", steps=5)


def test_a_phase_changes_what_it_names_and_keeps_the_rest():
    first, second, third = resolve_settings("bert-large", "phase3.epochs=1").phases
    assert [(each.samples.length, each.train.batch_size) for each in (first, second)] == [(128, 65536), (512, 32768)]
    assert (second.train.optimizer, second.samples.duplicates, second.train.steps) == ("lamb", 5, 1563)
    assert (third.samples.length, third.train.epochs) == (512, 1)
    assert resolve_settings("adapt", "phase2.steps=7").phases[1].train.in_steps(1000, 1000).steps == 7
    with pytest.raises(UserError, match="in a later phase, bin_size 48 must divide the length 512"):
        resolve_settings("bert-large", "phase2.bin_size=48")


def test_a_section_takes_no_value():
    with pytest.raises(UserError, match=r"phase2 is a section.*phase2\.length=VALUE"):
        resolve_settings("demo", "phase2={length: 512}")


def test_a_size_stands_for_layers_and_width():
    model = resolve_settings("bert-base", ["model.size=Mini", "model.layers=3"]).model
    assert (model.layers, model.hidden_size, model.head_count) == (3, 256, 4)
    with pytest.raises(UserError, match="size must be one of tiny"):
        resolve_settings("demo", "model.size=huge")


def test_workers_follow_the_hardware():
    assert choose_workers(TrainSettings(), Devices("cuda", 4), "here") == Workers(4, "cuda")
    assert choose_workers(TrainSettings(workers=3), Devices(), "here") == Workers(3, "cpu")
    assert choose_workers(TrainSettings(device="cpu"), Devices("cuda", 4), "here") == Workers(1, "cpu")
    assert str(choose_workers(TrainSettings(device="gpu"), Devices("hpu", 8), "here")) == "8 HPU workers"
    assert choose_workers(TrainSettings(precision="fp8"), Devices("cuda", 1, 90), "here") == Workers(1, "cuda")
    with pytest.raises(UserError, match="cuda device has no bf16"):
        choose_workers(TrainSettings(precision="bf16"), Devices("cuda", 1, 75), "here")
    with pytest.raises(UserError, match="5 workers need a GPU each"):
        choose_workers(TrainSettings(workers=5), Devices("cuda", 4), "here")


def test_the_manual_lists_every_setting_and_marks_those_that_are_not_keyed():
    page = (Path(__file__).parents[3] / "docs/settings.md").read_text()
    listed = dict(re.findall(r"^\| `([\w.]+)` (°?)", page, re.MULTILINE))
    in_phases = set(re.findall(r"`(\w+)`", page.partition("They take")[2])) - {"samples", "train"}
    listed |= {f"{phase}.{key}": "" for phase in LATER_PHASES for key in in_phases}
    assert sorted(listed) == sorted(setting_names())
    for name, mark in listed.items():
        section, _, key = name.rpartition(".")
        keyed = section not in ("", "backup") and key not in getattr(resolve_settings(), section).UNKEYED
        assert (keyed or name in ("model.size", "deepspeed")) == (not mark), name
