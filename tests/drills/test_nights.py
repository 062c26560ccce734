"""Four nights, each started by the nightly deployment's own schedule."""

import json
from datetime import datetime

import yaml

from tests.drills.deployment import Home
from tests.support import texts
from tests.support.commands import run, wait_until


def test_promoted_unchanged_only_new_files_and_a_ruinous_rate(deployment, small, folder, s3, bucket):
    home, nightly, recipe = Home(folder / "home"), deployment.id_of("nightly"), folder / "news.yaml"
    seen = set()

    def add_file(number):
        body = texts.write_corpus(folder / "file", texts.documents(150, seed=number)).read_bytes()
        s3.put_object(Bucket=bucket, Key=f"text/{number}.jsonl", Body=body)

    def write_recipe(rate):
        sections = {"corpus": {"sources": [f"s3://{bucket}/text"], "heldout_fraction": 0.1}, "samples": {"length": 32}}
        sections |= {"model": {"hidden_size": 32, "heads": 2}, "train": {"steps": 300, "learning_rate": rate}}
        sections |= {"tokenizer": {"vocab_size": 200}, "evaluate": {"epochs": 1, "seeds": 2}}
        recipe.write_text(yaml.safe_dump(sections))

    def runs(*types):
        states = {"state": {"type": {"any_": types}}}
        return deployment.post(
            "flow_runs/filter", flow_runs=states, deployments={"id": {"any_": [nightly]}}, sort="START_TIME_ASC"
        )

    def next_night(*, passing=None):
        def ended():
            return next((each for each in runs("COMPLETED", "FAILED", "CRASHED") if each["id"] not in seen), None)

        while True:
            seen.add((night := wait_until(ended, 900, every=1))["id"])
            assert night["auto_scheduled"]
            assert night["state_type"] == "COMPLETED", night["state"]["message"]
            if night["state_name"] != passing:
                return night

    def latest():
        pointer = json.load(s3.get_object(Bucket=bucket, Key="backup/models/news/latest.json")["Body"])
        weights = s3.get_object(Bucket=bucket, Key=f"backup/{pointer['model']}/model.safetensors")["Body"].read()
        assert weights == (home.path / "models/news/latest/model.safetensors").read_bytes()
        return pointer["run"]

    def parts():
        files = [
            file
            for kind in ("file", "text", "tokens", "tokenizer")
            for file in home.glob(f"store/{kind}/*/manifest.json")
        ]
        return {(file.parts[-3], file.stat().st_mtime_ns) for file in files}

    def update(**fields):
        deployment.ask("PATCH", f"deployments/{nightly}", fields)

    add_file(1), add_file(2), write_recipe(3e-3)
    parameters = {"recipe": str(recipe), "nightly": "continue", "backup": f"s3://{bucket}/backup"}
    schedule = {"slug": "nightly", "schedule": {"interval": 15}, "active": True}
    update(
        parameters=parameters | {"mrpc": str(texts.write_mrpc(folder / "mrpc"))},
        job_variables={"env": {"BERT_PIPELINE_HOME": str(home.path)}},
        schedules=[schedule],
    )
    try:
        assert next_night()["state_name"] == "Promoted"
        first, before = latest(), parts()
        assert runs("CANCELLED")  # those that came due meanwhile did not pile up

        idle = next_night()
        assert (idle["state_name"], parts(), len(home.glob("runs/news-*"))) == ("Unchanged", before, 1)
        tasks = wait_until(lambda: deployment.post("task_runs/filter", flow_runs={"id": {"any_": [idle["id"]]}}), 60)
        took = datetime.fromisoformat(idle["end_time"]) - datetime.fromisoformat(idle["start_time"])
        assert ([task["name"] for task in tasks], took.total_seconds() < 60) == (["check"], True)
        print("An unchanged night took", took)

        add_file(3)
        assert next_night(passing="Unchanged")["state_name"] == "Promoted"
        assert (before < parts(), sorted(kind for kind, _ in parts() - before)) == (True, ["file", "text", "tokens"])
        assert (third := latest()) != first

        write_recipe(0.3)
        ruined = next_night(passing="Unchanged")
        assert (ruined["state_name"], latest(), next_night()["state_name"]) == ("Rejected", third, "Unchanged")
    finally:
        update(schedules=[schedule | {"active": False}])
        wait_until(lambda: not runs("PENDING", "RUNNING"), 400, every=1)

    artifacts = deployment.post("artifacts/filter", flow_runs={"id": {"any_": [ruined["id"]]}})
    assert any(each["key"] == "gate" and "**Rejected**" in each["data"] for each in artifacts)
    (event,) = deployment.post("events/filter", filter={"event": {"name": ["bert-pipeline.model.rejected"]}})["events"]
    assert event["payload"]["reasons"]
    history = run("history", "--home", home.path, "--json").json
    assert [each["outcome"] for each in history["attempts"]] == ["promoted", "promoted", "rejected"]
    assert run("rollback", "--home", home.path, "--json").json["latest"] == latest() == first
