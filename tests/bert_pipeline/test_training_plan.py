"""An output of the first release that holds the wrong model is exported anew."""

import json
import shutil
from pathlib import Path

import pytest

from bert_core.hardware.devices import Workers
from bert_core.storage.store import Spec
from bert_pipeline.plan.training_plan import TrainingPlan
from bert_pipeline.stage_results import Samples, Shards
from tests.support.prepared import tiny_settings
from training.jobs import Start


def stored(store, spec, counters=None, config=None):
    def build(folder):
        (folder / "model").mkdir()
        (folder / "model/config.json").write_text(json.dumps(config or {}))
        (folder / "token-counts.npy").touch()
        return counters or {"rows": 1, "tokens": 1}

    return store.build(spec, build)


def plan_of(store, *overrides, start=None):
    data = stored(store, Spec("preprocess", 1))
    settings = tiny_settings(*overrides)
    phases = [data] * len(settings.phases)
    return TrainingPlan(settings, start or Start(), Shards.of(phases, Samples.of(phases)), store)


def first_counters(start, best, last, exported_loss=None):
    """Returns counters as the first release wrote them, which do not say which model was exported."""
    curve = [{"step": step, "train_loss": 1, "heldout_loss": loss} for step, loss in enumerate([start, best, last])]
    others = dict.fromkeys(
        ["steps", "resumed_from_step", "epochs", "tokens", "workers", "parameters", "unigram_loss"], 1
    )
    others |= {"device": "cpu", "precision": "fp32", "filled_in": []}
    return others | {"curve": curve, "best_heldout_loss": best, "heldout_loss": exported_loss or last}


@pytest.mark.parametrize(
    ("overrides", "counters", "is_served"),
    [
        ([], first_counters(9, 5, 5.05), True),
        ([], first_counters(9, 5, 6), False),
        ([], first_counters(9, 5, 6) | {"exported": "last"}, True),
        (["train.export=last"], first_counters(9, 5, 6), True),
        (["train.export=best"], first_counters(9, 5, 6, exported_loss=5), True),
        (["train.export=best"], first_counters(4.99, 5, 6, exported_loss=5), False),
        (["phase2.steps=5"], first_counters(4, 5, 5), True),
    ],
)
def test_only_a_wrong_output_is_exported_anew_and_from_the_same_checkpoints(store, overrides, counters, is_served):
    before = plan_of(store, *overrides)
    output = stored(store, before.spec, counters)
    after = plan_of(store, *overrides)
    assert (store.find(after.spec) == output) == is_served
    assert after.job(Workers(1)).checkpoints == store.checkpoints(output.manifest.key)

    if not is_served:
        corrected = stored(store, after.spec, {"exported": "best"})
        shutil.rmtree(output.folder)
        assert store.find(plan_of(store, *overrides).spec) == corrected


def test_an_output_is_exported_anew_if_its_start_was_never_scored_or_its_config_misleads(store):
    phased = {"start": Start(folder=Path("model"), digest="a")}
    stored(store, plan_of(store, "phase2.steps=5", **phased).spec, first_counters(9, 5, 5))
    assert not store.find(plan_of(store, "phase2.steps=5", **phased).spec)

    rope = {kind: {"rope_theta": 160_000} for kind in ("full_attention", "sliding_attention")}
    config = {"model_type": "modernbert", "rope_parameters": rope, "layer_types": ["full_attention"]}
    stored(store, plan_of(store).spec, first_counters(9, 5, 5), config)
    assert not store.find(plan_of(store).spec)
