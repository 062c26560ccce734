import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bert_core.options import HELP
from tests.support.browser import browsing, needs_chromium, screenshot
from tests.support.commands import BIN, Command, run, wait_until
from tests.support.served import up

ROOT = Path(__file__).parents[2]
STAGES = ["download", "preprocess", "balance", "train", "evaluate", "backup"]
DUMP = "wikipedia/enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def server(home, s3):
    with up(home) as served:
        yield served


def deployments(server):
    return {deployment["name"]: deployment for deployment in server.post("deployments/filter")}


def deployment_run(server, name="full", **parameters):
    arguments = [
        "deployment",
        "run",
        f"bert-pipeline/{name}",
        "--watch",
        "--watch-interval",
        2,
        "--params",
        json.dumps(parameters),
    ]
    return Command(*arguments, program="prefect", **server.environment)


def test_up_says_how_to_start_a_run_and_registers_the_deployments(server):
    printed = server.command.stdout
    assert "demo (this machine has no GPU)" in printed
    assert f"PREFECT_API_URL={server.ui}/api {BIN}/prefect deployment run bert-pipeline/full --watch" in printed
    full, nightly = deployments(server)["full"], deployments(server)["nightly"]
    assert {name: each["parameters"] for name, each in deployments(server).items()} == {
        "full": {"recipe": "demo"},
        "nightly": {"recipe": "demo", "nightly": "retrain"},
        "prepare": {"recipe": "demo", "until": "balance"},
        "evaluate": {"recipe": "demo"},
    }
    assert [schedule["active"] for schedule in nightly["schedules"]] == [False]
    assert {
        name: field["description"] for name, field in full["parameter_openapi_schema"]["properties"].items()
    } == HELP


def test_a_taken_port_or_workspace_is_named(server, home, tmp_path):
    assert "Another `bert-pipeline up` is serving" in run("up", "--home", home).error
    assert "Choose another with --port" in run("up", "--home", tmp_path, "--port", server.ui.rpartition(":")[2]).error


def test_a_mistake_in_a_deployment_run_is_in_its_state(server):
    assert deployment_run(server, corpus="/absent.txt").wait().status == 1
    assert "There is no file or folder at /absent.txt" in server.last_run()["state"]["message"]
    assert deployment_run(server, corpus="my-text/").wait().status == 1
    wait_until(lambda: "my-text/ is relative, and a deployment runs in a temporary" in server.command.stdout, 60)
    assert server.command.stdout.count("Failed: ") == 2


@needs_chromium
def test_a_real_dump_becomes_a_model_on_s3_from_the_form(real_data, server, mirror, s3, bucket, tmp_path):
    mirror.add_dump("20261201", [(real_data / DUMP).read_bytes()])
    parameters = {
        "recipe": "bert-tiny",
        "corpus": "wikipedia:en",
        "mrpc": str(real_data / "mrpc"),
        "backup": f"s3://{bucket}/models",
        "workers": 2,
        "steps": 100,
        "set": [f"corpus.mirror={mirror.url}", "balance.shards=3", "evaluate.seeds=1", "evaluate.epochs=1"],
    }
    assert deployment_run(server, "prepare", **parameters).wait().status == 0
    started = start_from_the_form(server, parameters)
    wait_until(lambda: (last := server.last_run())["id"] == started and last["end_time"], 900, every=2)
    assert server.last_run()["state_name"] == "Completed", server.command.stdout
    assert [(task["name"], task["state_name"]) for task in server.tasks(7)] == [
        (name, "Cached" if name in STAGES[:3] else "Completed") for name in ["check", *STAGES]
    ]
    artifacts = server.artifacts()
    assert "| 0.684 | 0.812 |" in artifacts["evaluate"]
    assert "| documents: redirect | 100 |" in artifacts["preprocess"]

    model = Path(run("restore", f"s3://{bucket}/models", "--home", tmp_path, "--json").json["model"])
    metrics = json.loads(model.with_name("metrics.json").read_text())
    assert metrics["workers"] == 2
    assert metrics["heldout_loss"] < metrics["curve"][0]["heldout_loss"] - 1
    look_at_the_run(server)

    scoring = {name: parameters[name] for name in ("recipe", "mrpc", "set")}
    assert deployment_run(server, "evaluate", model=str(model), **scoring).wait().status == 0
    assert (server.tasks(3)[-1]["state_name"], server.artifacts()["evaluate"]) == ("Cached", artifacts["evaluate"])


def start_from_the_form(server, parameters):
    """By typing and clicking, with no JSON."""
    with browsing(server.ui) as page:
        page.goto(f"{server.ui}/v2/deployments/deployment/{deployments(server)['full']['id']}/run")
        for name, value in parameters.items():
            described = page.locator("div").filter(has=page.get_by_text(HELP[name], exact=True))
            field = described.filter(has=page.get_by_role("group")).last
            if isinstance(value, list):
                field.get_by_role("tab", name="list").click()
                for item in value:
                    field.get_by_role("button", name="Add item").click()
                    field.get_by_role("textbox").last.fill(item)
            elif isinstance(value, int):
                field.get_by_role("tab", name="int").click()
                field.get_by_role("spinbutton").fill(str(value))
            else:
                field.get_by_role("textbox").fill(value)
        screenshot(page, "prefect-form")
        with page.expect_response(re.compile("create_flow_run")) as created:
            page.get_by_role("button", name="Submit").click()
        return created.value.json()["id"]


def look_at_the_run(server):
    with browsing(server.ui) as page:
        page.goto(f"{server.ui}/v2/runs/flow-run/{server.last_run()['id']}")
        page.get_by_role("tab", name="Artifacts").click()
        for key in [*STAGES, "verdict", "train-loss", "train-progress", "train-curve", r"bert-tiny-\w{8}"]:
            expect(page.get_by_text(re.compile(f"^{key}$")).first).to_be_visible(timeout=60_000)
        screenshot(page, "prefect-run")
        page.get_by_text("train-curve").first.click()
        page.wait_for_function(
            "[...document.images].some(image => image.src.startsWith('data:') && image.naturalWidth)"
        )


def test_a_plain_prefect_deploy_registers_the_same_deployments(server):
    registered = deployments(server)
    for deployment in registered.values():
        server.delete(f"deployments/{deployment['id']}")
    for _ in range(2):
        assert run("deploy", "--all", program="prefect", cwd=ROOT, **server.environment).status == 0

    def essentials(found):
        return {
            name: (
                each["entrypoint"],
                each["parameters"],
                each["pull_steps"],
                [one["active"] for one in each["schedules"]],
            )
            for name, each in found.items()
        }

    assert essentials(deployments(server)) == essentials(registered)


def test_stopping_up_in_mid_run_leaves_no_process(tmp_path):
    with up(tmp_path, "--recipe", "bert-tiny", "--nightly", "--nightly-mode=continue") as served:
        nightly = deployments(served)["nightly"]
        assert (nightly["parameters"], nightly["schedules"][0]["active"]) == (
            {"recipe": "bert-tiny", "nightly": "continue"},
            True,
        )
        served.post(f"deployments/{deployments(served)['full']['id']}/create_flow_run", parameters={"recipe": "demo"})
        wait_until(lambda: served.command.started("raylet"))
    assert served.command.survivors() == []
    with closing(sqlite3.connect(tmp_path / "prefect/prefect.db")) as database:
        assert database.execute("select state_name from flow_run where start_time is not null").fetchall() == [
            ("Crashed",)
        ]
