import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from playwright.sync_api import expect

from bert_core.files import files_under
from bert_core.settings.options import RunOptions
from tasks.runtime.withdrawal import SILENT
from tests.support import texts
from tests.support.browser import browsing, log_in, needs_chromium, screenshot
from tests.support.commands import BIN, Command, run, wait_until
from tests.support.prepared import TINY
from tests.support.served import up

pytestmark = pytest.mark.slow

HELP = {name: option.help for name, option in RunOptions.declared().items()}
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


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """The parameters of a run that trains until it is stopped, and saves a checkpoint only then."""
    folder = tmp_path_factory.mktemp("inputs")
    corpus = texts.write_corpus(folder / "corpus.jsonl", texts.documents(200))
    settings = [*TINY, "train.checkpoint_every=1000000", "evaluate.tasks=[]"]
    inputs = {"corpus": str(corpus), "tokenizer": str(texts.write_vocabulary(folder))}
    return inputs | {"recipe": "bert-tiny", "steps": 1_000_000, "set": settings}


def start_training(server, home, parameters):
    started = server.post(f"deployments/{deployments(server)['full']['id']}/create_flow_run", parameters=parameters)
    state = f"flow_runs/{started['id']}"
    wait_until(lambda: list(home.glob("ray/job-*/stepping")) or server.get(state)["end_time"], 600, every=1)
    assert server.get(state)["state_name"] == "Running", server.command.stdout
    return started["id"]


def checkpoints(home):
    return list(home.glob("store/train/*.checkpoints/step-*[0-9]"))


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


def test_up_says_how_to_start_a_run_and_registers_the_deployments(server, home):
    printed = server.command.stdout
    assert "Recipe   demo" in printed
    assert f'eval "$({BIN}/bert-pipeline env --home {home})"\n  {BIN}/prefect deployment run bert-pipeline/' in printed
    assert run("env", "--home", home, "--json").json.items() < server.environment.items()
    full, nightly = deployments(server)["full"], deployments(server)["nightly"]
    assert {name: each["parameters"] for name, each in deployments(server).items()} == {
        "full": {"recipe": "demo"},
        "nightly": {"recipe": "demo", "nightly": "retrain"},
        "prepare": {"recipe": "demo", "until": "balance"},
        "evaluate": {},
        "sweep": {"recipe": "demo"},
    }
    assert [schedule["active"] for schedule in nightly["schedules"]] == [False]
    assert {
        name: field["description"] for name, field in full["parameter_openapi_schema"]["properties"].items()
    } == HELP


def test_the_parameters_that_an_earlier_version_saved_still_fit(server):
    full = f"deployments/{deployments(server)['full']['id']}"
    texts = dict.fromkeys(["tokenizer", "init_from", "mrpc", "backup", "ray_address", "set", "baseline"], "")
    saved = texts | dict.fromkeys(["workers", "steps", "until", "nightly"]) | {"corpus": "/a", "task": ["rte"]}
    server.patch(full, parameters=saved | {"recipe": "/mine.yaml"})
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        server.patch(full, parameters={"until": "trian"})
    server.patch(full, parameters={"recipe": "demo"})


def test_only_the_login_opens_the_server_and_no_other_origin_may_use_it(server):
    start = f"{server.ui}/api/deployments/{deployments(server)['full']['id']}/create_flow_run"
    assert [httpx.post(start, json={}, auth=auth).status_code for auth in (None, ("admin", "guess"))] == [401, 401]

    def may_ask(origin):
        return httpx.options(start, headers={"Origin": origin, "Access-Control-Request-Method": "POST"}).is_success

    assert (may_ask(server.ui), may_ask("https://example.org"), may_ask("http://127.0.0.1:1")) == (True, False, False)


@needs_chromium
def test_the_ui_opens_as_up_says(server):
    ui, command = re.search(r"UI +(\S+)\n +Login +.*: (.*)", server.command.stdout).groups()
    with browsing(ui) as page:
        page.goto(ui)
        log_in(page, run("-c", command, program="/bin/sh").stdout.strip())
        page.get_by_role("link", name="Deployments").click()
        expect(page.get_by_text("prepare", exact=True)).to_be_visible(timeout=60_000)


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
    assert [(task["name"], task["state_name"]) for task in server.tasks(8)] == [
        (name, "Cached" if name in STAGES[:3] else "Completed") for name in ["check", *STAGES[:-1], "report", "backup"]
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
    assert (server.tasks(1)[-1]["state_name"], server.artifacts()["evaluate"]) == ("Cached", artifacts["evaluate"])


def start_from_the_form(server, parameters):
    """By typing and clicking, with no JSON."""
    with browsing(server.ui) as page:
        page.goto(server.ui)
        log_in(page, server.login)
        page.goto(f"{server.ui}/v2/deployments/deployment/{deployments(server)['full']['id']}/run")
        expect(page.get_by_text(HELP["home"])).to_be_visible(timeout=60_000)
        expect(page.get_by_text('Property is type "None"')).to_have_count(0)
        for name, value in parameters.items():
            described = page.locator("div").filter(has=page.get_by_text(HELP[name], exact=True))
            field = described.filter(has=page.get_by_role("group")).last
            if isinstance(value, list):
                field.get_by_role("tab", name="list").click()
                for item in value:
                    field.get_by_role("button", name="Add item").click()
                    field.get_by_role("textbox").last.fill(item)
            elif isinstance(value, int):
                field.get_by_role("spinbutton").fill(str(value))
            elif name == "recipe":
                field.get_by_role("button", name="Select").click()
                page.get_by_role("option", name=value).click()
            else:
                field.get_by_role("textbox").fill(value)
        screenshot(page, "prefect-form")
        with page.expect_response(re.compile("create_flow_run")) as created:
            page.get_by_role("button", name="Submit").click()
        return created.value.json()["id"]


def look_at_the_run(server):
    with browsing(server.ui) as page:
        page.goto(server.ui)
        log_in(page, server.login)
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


def test_a_run_outlives_the_server_and_the_worker_and_stops_with_a_checkpoint_when_deleted(server, home, endless):
    earlier = set(checkpoints(home))
    started = start_training(server, home, endless | {"nightly": "retrain"})
    for name in ("server", "worker"):
        server.command.only(f"{name} start").kill()
        wait_until(lambda name=name: f"The Prefect {name} has stopped, and is started again" in server.command.stdout)
    assert server.get(f"flow_runs/{started}")["state_name"] == "Running"
    server.post(f"flow_runs/{started}/set_state", state={"type": "CRASHED", "message": SILENT})  # as after an outage
    wait_until(lambda: server.get(f"flow_runs/{started}")["state_name"] == "Running", every=1)
    flow = server.command.only("prefect.engine")

    server.delete(f"flow_runs/{started}")
    wait_until(lambda: not flow.is_running())
    assert len(set(checkpoints(home)) - earlier) == 1
    assert not list(home.glob("models/*/history.json"))
    assert deployment_run(server, corpus="/absent.txt").wait().status == 1
    assert "There is no file or folder" in server.last_run()["state"]["message"]


def test_a_silent_run_is_marked_as_crashed_but_not_one_that_has_ended(server):
    (automation,) = server.post("automations/filter")
    kept = {name: automation[name] for name in ("name", "actions")}
    server.ask("PUT", f"automations/{automation['id']}", kept | {"trigger": automation["trigger"] | {"within": 10}})
    flow = server.get("flows/name/bert-pipeline")["id"]
    related = {"prefect.resource.id": f"prefect.flow.{flow}", "prefect.resource.role": "flow"}

    def beating_once():
        run_id = server.post("flow_runs/", flow_id=flow, state={"type": "RUNNING"})["id"]
        event = {"event": "prefect.flow-run.heartbeat", "id": str(uuid4()), "occurred": datetime.now(UTC).isoformat()}
        event |= {"resource": {"prefect.resource.id": f"prefect.flow-run.{run_id}"}}
        server.ask("POST", "events", [event | {"related": [related | {"prefect.resource.name": "bert-pipeline"}]}])
        return run_id

    server.post(f"flow_runs/{(ended := beating_once())}/set_state", state={"type": "COMPLETED", "name": "Promoted"})
    silent = beating_once()
    wait_until(lambda: server.get(f"flow_runs/{silent}")["state_name"] == "Crashed", every=1)
    assert server.get(f"flow_runs/{ended}")["state_name"] == "Promoted"
    server.ask("PUT", f"automations/{automation['id']}", kept | {"trigger": automation["trigger"]})


def test_stopping_up_saves_a_checkpoint_and_a_restart_changes_only_what_is_given(tmp_path, endless):
    options = ["--recipe", "bert-tiny", "--recipe", "adapt", "--nightly", "--nightly-mode=continue"]
    with up(tmp_path, *options, PREFECT_SERVER_API_AUTH_STRING="me:my-own-secret") as served:
        assert served.login == "me:my-own-secret"
        full, nightly = deployments(served)["full"], deployments(served)["nightly"]
        assert (nightly["parameters"], nightly["schedules"][0]["active"]) == (
            {"recipe": "bert-tiny", "nightly": "continue"},
            True,
        )
        further = {name: each for name, each in deployments(served).items() if "-" in name}
        assert {name: each["parameters"] for name, each in further.items()} == {
            "full-bert-tiny": {"recipe": "bert-tiny"},
            "full-adapt": {"recipe": "adapt"},
            "nightly-adapt": {"recipe": "adapt", "nightly": "continue"},
        }
        assert "bert-pipeline/nightly-adapt: on: 0 2 * * *" in served.command.stdout
        started = start_training(served, tmp_path, endless)
        served.patch("work_pools/bert-pipeline", is_paused=True, concurrency_limit=3)
        served.patch(
            f"deployments/{full['id']}",
            parameters={"recipe": "demo", "steps": 7},
            job_variables={"env": {"MINE": "1"}},
            tags=["mine"],
        )
        served.ask("POST", f"deployments/{full['id']}/schedules", [{"schedule": {"cron": "0 5 1 1 *"}}])
        edited = deployments(served)
        older = {"type": "object", "properties": {}}
        served.patch(f"deployments/{full['id']}", entrypoint="older.flow", parameter_openapi_schema=older)
    assert served.command.survivors() == []
    assert len(checkpoints(tmp_path)) == 1
    with closing(sqlite3.connect(tmp_path / "prefect/prefect.db")) as database:
        assert database.execute("select state_name from flow_run where start_time is not null").fetchall() == [
            ("Crashed",)
        ]
    assert [file.name for file in files_under(tmp_path) if b"my-own-secret" in file.read_bytes()] == ["login"]
    assert not served.command.started("my-own-secret")
    assert "my-own-secret" not in served.command.stdout + served.command.stderr

    with up(tmp_path, "--nightly-mode=retrain") as served:
        assert "termination signal" in served.get(f"flow_runs/{started}")["state"]["message"]
        for name in ("nightly", "nightly-adapt"):
            edited[name]["parameters"]["nightly"] = "retrain"
        kept = ("parameters", "schedules", "job_variables", "tags", "entrypoint", "parameter_openapi_schema")
        for name, found in deployments(served).items():
            assert [found[field] for field in kept] == [edited[name][field] for field in kept]
        pool = served.get("work_pools/bert-pipeline")
        assert (pool["is_paused"], pool["concurrency_limit"], served.login) == (True, 3, "me:my-own-secret")
        assert "Pool     paused" in served.command.stdout
