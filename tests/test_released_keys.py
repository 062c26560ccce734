"""An upgrade must find the runs and the cached stages of earlier releases, so their names and keys are pinned here."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Spec
from bert_core.workspace import Workspace
from bert_pipeline.plan.training_plan import LabelledData, TrainingPlan
from corpus.labelled.glue import read_glue
from corpus.labelled.task import write_task
from corpus.tokenizer.importing import import_tokenizer
from tests.support import texts
from tests.support.released import specs_of
from training.jobs import Start

RELEASED = json.loads((Path(__file__).parent / "fixtures/release-1/keys.json").read_text())
RAISED_VERSIONS = {"text": 4, "overlap": 2, "evaluate": 6}
"""The stages, and the steps inside preprocess, whose results were corrected since. CHANGELOG.md says why."""
NEW_STEPS = {"minhash": 1, "near duplicates": 1}
RELEASED_VALUES = {
    "adapt": ["train.epochs=3", "train.learning_rate=5e-5", "train.start_share=null"],
    "demo": ["train.steps=1000", "model.local_attention=null", "model.init_std=null", "evaluate.epochs=2"],
    "modern-tiny": ["train.detect_repeats=null"],
    "modern-base": ["train.detect_repeats=null"],
}
"""These recipes were improved since. CHANGELOG.md gives the same settings, which bring a released run back."""


def test_a_test_set_leaves_the_checkpoints_of_fine_tuning_mode_valid(tmp_path):
    store = Workspace(tmp_path / "home").store
    tokenizer = import_tokenizer(store, str(texts.write_vocabulary(tmp_path)))

    def training(name):
        task = read_glue("mrpc", tmp_path / "mrpc")
        downloaded = store.build(Spec("download", 1, {"name": name}), lambda folder: write_task(task, folder) or {})
        return TrainingPlan(resolve_settings("accelerate-mrpc"), Start(), LabelledData(downloaded, tokenizer), store)

    texts.write_mrpc(tmp_path / "mrpc")
    before = training("before")
    (tmp_path / "mrpc/test.tsv").write_text(texts.mrpc_tsv(texts.mrpc_rows(20, seed=3)))
    after = training("after")
    assert before.spec.key == before.checkpoints_key == after.checkpoints_key != after.spec.key


@pytest.mark.parametrize("recipe", RELEASED)
def test_a_recipe_keeps_its_run_name_and_every_key_whose_version_was_not_raised(recipe, tmp_path):
    record, specs = specs_of(recipe, tmp_path, RELEASED_VALUES.get(recipe, []))
    released = RELEASED[recipe]
    assert (record.name, record.request) == (released["run"], released["request"])
    assert list(specs) == list(released["stages"])
    for name, spec in specs.items():
        before = released["stages"][name]
        assert spec.version == RAISED_VERSIONS.get(spec.kind, before["version"]), name
        as_released = replace(spec, version=before["version"])
        if steps := before["settings"].get("versions"):
            raised = {step: RAISED_VERSIONS.get(step, steps[step]) for step in steps}
            assert spec.settings["versions"] == raised | NEW_STEPS
            as_released = replace(as_released, settings=spec.settings | {"versions": steps})
        assert (as_released.inputs, as_released.key) == (before["inputs"], before["key"]), name
