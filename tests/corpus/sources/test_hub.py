"""Models and data sets from the Hub, against a mock of its API."""

import json

import pytest

from bert_core.errors import TransientError, UserError
from bert_core.hub import locate_model
from bert_core.settings.options import resolve_settings
from bert_core.workspace import Workspace
from bert_pipeline.plan.plan import make_plan
from bert_pipeline.plan.request import Request
from tests.corpus.test_download import download
from tests.support.hub import COMMIT, Hub

MODEL = {"config.json": b'{"model_type": "bert"}', "vocab.txt": b"[PAD]", "tokenizer_config.json": b"{}"}
FILES = ["ab/train-0.txt", "ab/test-0.txt", "en/train-0.txt", "en/train 1.txt", "en/dev.txt", "en/extra.txt"]


def config(name, **more):
    splits = {"train": f"{name}/train*", "validation": [f"{name}/dev*", f"{name}/test*"], "extra": f"{name}/extra*"}
    return {"config_name": f"2026.{name}", "data_files": [{"split": k, "path": v} for k, v in splits.items()], **more}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        values = {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "cache")}
        for name, value in (values | {"HF_HUB_OFFLINE": False}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        hub.repositories["datasets/us/text"] = {name: name.encode() for name in [".gitattributes", "README.md", *FILES]}
        yield hub


@pytest.fixture
def contents(store):
    return lambda path: [file.content.path.read_text() for file in download(store, f"hf://datasets/{path}")]


@pytest.mark.parametrize(
    ("weights", "unwanted"),
    [
        ({"model.safetensors": b"new"}, {"pytorch_model.bin": b"old"}),
        ({"pytorch_model.bin": b"old"}, {"tf_model.h5": b"other"}),
        (
            {"model.safetensors.index.json": b'{"weight_map": {"a": "1.st", "b": "2.st"}}', "1.st": b"a", "2.st": b"b"},
            {},
        ),
    ],
)
def test_a_model_comes_from_a_mirror_with_no_listing_and_then_from_the_cache(hub, monkeypatch, weights, unwanted):
    hub.repositories["us/model"] = MODEL | weights | unwanted
    folder = locate_model("us/model")
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == MODEL | weights
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert locate_model("us/model") == folder
    with pytest.raises(TransientError, match="cannot be reached"):
        locate_model("us/other")


def test_a_missing_model_is_a_mistake_and_a_file_that_fails_is_never_taken_for_absent(hub):
    with pytest.raises(UserError, match="the Hub offers no us/model"):
        locate_model("us/model")
    hub.repositories["us/model"] = MODEL
    with pytest.raises(UserError, match=r"offers no model\.safetensors"):
        locate_model("us/model")
    hub.repositories["us/other"] = MODEL | {"model.safetensors": b"new"}
    hub.refusals["tokenizer_config.json"] = [(501, {})]
    with pytest.raises(TransientError):
        locate_model("us/other")


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    hub.repositories["us/model"] = {"config.json": json.dumps({"model_type": "t5"}).encode(), "model.safetensors": b"0"}
    with pytest.raises(UserError, match="is of the family t5"):
        make_plan(Request(resolve_settings("adapt", "evaluate.tasks=[]", init_from="us/model"), Workspace(tmp_path)))
    assert {path.rpartition("/")[2] for _, path, _ in hub.requests} == {"config.json"}


def test_a_data_set_gives_its_default_config_and_only_the_training_split(hub, contents):
    english = ["en/train 1.txt", "en/train-0.txt"]
    hub.cards["datasets/us/text"] = {"configs": [config("ab"), config("en")]}
    with pytest.raises(UserError, match=r"2 configs and no default one: 2026.ab, 2026.en\. .*us/text/2026.ab"):
        contents("us/text")
    assert contents("us/text/2026.en") == english
    for configs in ([config("ab"), config("en", default=True)], [config("en")]):
        hub.cards["datasets/us/text"] = {"configs": configs}
        assert contents("us/text") == english
    hub.cards["datasets/us/text"] = {"configs": [config("en"), {"config_name": "default", "data_dir": "ab"}]}
    assert contents("us/text") == ["ab/train-0.txt"]
    for loose in ({"data_files": "./ab/train**"}, {"data_dir": ".", "data_files": ["ab/train-0.txt"]}):
        hub.cards["datasets/us/text"] = {"configs": [{"config_name": "default", **loose}]}
        assert contents("us/text") == ["ab/train-0.txt"]
    with pytest.raises(UserError, match="2 configs and no default one: ab, en"):
        contents("us/text@refs/convert/parquet")


def test_without_configs_every_page_is_listed_and_evaluation_files_need_naming(hub, contents):
    assert contents("us/text") == ["ab/train-0.txt", "en/extra.txt", "en/train 1.txt", "en/train-0.txt"]
    assert contents("us/text@main/ab/") == contents("us/text/a*/*.txt") == ["ab/train-0.txt"]
    assert contents("us/text/ab/test-0.txt") == contents("us/text/*/test*") == ["ab/test-0.txt"]
    hub.repositories["datasets/us/benchmark"] = {"test.txt": b"test"}
    for path, message in [
        ("us/text/fr", "matches no file"),
        ("us/benchmark", "only evaluation splits"),
        ("us/other", "no data set us/other"),
        ("us", "OWNER/NAME"),
    ]:
        with pytest.raises(UserError, match=message):
            contents(path)


def test_files_are_pinned_to_a_commit_and_only_the_hub_sees_the_token(hub, store, mirror, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "test-token")
    mirror.files["/text.txt"] = b"text"
    assert f"/resolve/{COMMIT}/" in download(store, "hf://datasets/us/text/ab", f"{mirror.url}/text.txt")[0].name
    assert {headers["Authorization"] for _, _, headers in hub.requests} == {"Bearer test-token"}
    assert {headers["Authorization"] for _, headers in mirror.requests} == {None}


def test_the_hubs_rate_limit_is_waited_out_and_a_gated_file_names_the_token(hub, contents, monkeypatch):
    monkeypatch.setattr("corpus.sources.http.time", type("Clock", (), {"sleep": (slept := []).append}))
    limited = (429, {"RateLimit": '"resolvers";r=0;t=299'})
    hub.refusals = {"/revision/main": [limited], "ab/train-0.txt": [limited, limited], "extra.txt": [(401, {})]}
    with pytest.raises(TransientError, match="429"):
        contents("us/text/ab")
    assert contents("us/text/ab") == ["ab/train-0.txt"]
    assert sum(slept) == 3 * 300
    with pytest.raises(UserError, match=r"401.*HF_TOKEN"):
        contents("us/text/en/extra.txt")
