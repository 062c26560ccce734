import pytest

from bert_core.errors import TransientError, UserError
from bert_core.hub import locate_model
from bert_pipeline.serving.push import push_model
from tests.support.commands import run
from tests.support.hub import Hub

MODULES = b'[{"path": "", "type": "Transformer"}, {"path": "1_Pooling", "type": "Pooling"}]'
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "tokenizer.json": b"{}", "README.md": b"# A card"}
FILES |= {"modules.json": MODULES, "1_Pooling/config.json": b"{}"}


@pytest.fixture
def model(tmp_path):
    for name, content in (FILES | {"train.txt": b"private", "dev.json": b"private", ".env": b"private"}).items():
        (file := tmp_path / "model" / name).parent.mkdir(exist_ok=True)
        file.write_bytes(content)
    return str(tmp_path / "model")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_PIPELINE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    with Hub() as hub:
        hub.replace_the_real_one(monkeypatch, tmp_path / "cache")
        yield hub


def test_the_command_pushes_the_model_and_its_card_privately_and_nothing_else(hub, model):
    offline = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}
    printed = run("push", model, "team/reviews", "--json", **offline).json
    assert (printed["url"], printed["private"]) == (f"{hub.url}/team/reviews", True)
    assert (hub.repositories, hub.private) == ({"team/reviews": FILES}, {"team/reviews"})
    assert {headers["Authorization"] for _, path, headers in hub.requests if path.startswith("/api/")} == {
        "Bearer hf_test"
    }
    assert (locate_model("team/reviews") / "1_Pooling/config.json").is_file()


def test_a_public_repository_gets_nothing_unless_that_is_asked_for(hub, model):
    hub.repositories["me/open"] = {"pytorch_model.bin": b"old", "LICENSE": b"mine"}
    with pytest.raises(UserError, match="me/open exists and is public"):
        push_model(model, "open")
    assert (len(hub.repositories["me/open"]), hub.large_files) == (2, {})
    assert not push_model(model, "open", is_public=True).private
    assert hub.repositories["me/open"] == FILES | {"LICENSE": b"mine"}


def test_only_a_new_repository_is_made_public(hub, model, notices):
    assert not push_model(model, "me/new", is_public=True).private
    push_model(model, "me/closed")
    assert push_model(model, "me/closed", is_public=True).private
    assert "stays private" in " ".join(notices)


@pytest.mark.parametrize(
    ("status", "kind", "message"), [(403, UserError, "token may write"), (503, TransientError, "503")]
)
def test_a_refusal_is_one_message(hub, model, status, kind, message):
    hub.refusals["/repos/create"] = [(status, {})]
    hub.repositories["team/reviews"] = {}
    hub.refusals["/models/team/reviews"] = [(404, {})]
    with pytest.raises(kind, match=message):
        push_model(model, "team/reviews")


def test_a_missing_token_or_a_bad_name_is_refused_before_any_request(hub, model, monkeypatch):
    with pytest.raises(UserError, match="Cannot push to a/b/c"):
        push_model(model, "a/b/c")
    monkeypatch.setattr("bert_pipeline.serving.push.get_token", lambda: None)
    with pytest.raises(UserError, match="Set HF_TOKEN"):
        push_model(model, "me/reviews")
    assert not hub.requests
