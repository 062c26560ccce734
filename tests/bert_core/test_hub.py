from bert_core.hub import locate_model
from tests.support.hub import Hub


def test_checking_the_config_first_costs_no_request(monkeypatch, tmp_path):
    requests, checked = [], []
    with Hub() as hub:
        hub.replace_the_real_one(monkeypatch, tmp_path)
        for name, check_config in (("us/model", None), ("us/other", checked.append)):
            hub.repositories[name] = {"config.json": b"{}", "model.safetensors": b"weights"}
            folder = locate_model(name, check_config)
            requests.append(len(hub.requests))
    assert checked == [folder / "config.json"]
    assert requests[1] == 2 * requests[0]
