"""Registers the deployments of `prefect.yaml`. What exists gets the installed code, and keeps all that the user set."""

from contextlib import suppress
from datetime import timedelta
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

import yaml
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.objects import ConcurrencyOptions, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound, PrefectHTTPStatusError
from prefect.flows import Flow
from prefect.workers.process import ProcessWorker

from bert_cli.server.choices import Choices
from bert_core.errors import UserError
from bert_core.hardware.devices import may_have_gpu
from bert_core.recipes import DEMO
from tasks.withdrawal import SILENT

POOL = FLOW = "bert-pipeline"
AUTOMATION = "Mark silent runs of bert-pipeline as crashed"
SILENCE = timedelta(minutes=5)


def deploy(client: SyncPrefectClient, choices: Choices) -> dict[str, DeploymentResponse]:
    """Returns the deployments as they now are, by name."""
    with suppress(ObjectAlreadyExists):
        template = ProcessWorker.get_default_base_job_template()
        client.create_work_pool(WorkPoolCreate(name=POOL, type=ProcessWorker.type, base_job_template=template))
    watch_heartbeats(client)
    project = yaml.safe_load(files("flows").joinpath("prefect.yaml").read_text(encoding="utf-8"))
    return {declared["name"]: _deploy(client, declared, choices) for declared in project["deployments"]}


def watch_heartbeats(client: SyncPrefectClient) -> None:
    """Has the server mark a run as crashed when its process is gone, and nobody is left to say so."""
    if client.read_automations_by_name(AUTOMATION):
        return
    silence = EventTrigger(
        match=ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"}),
        match_related=ResourceSpecification({"prefect.resource.role": "flow", "prefect.resource.name": FLOW}),
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},  # the next heartbeat, or a state of any name, such as Promoted
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=SILENCE,
    )
    crash = ChangeFlowRunState(name=None, state=StateType.CRASHED, message=SILENT, force=False)
    client.create_automation(AutomationCore(name=AUTOMATION, trigger=silence, actions=[crash]))


def _deploy(client: SyncPrefectClient, declared: dict[str, Any], choices: Choices) -> DeploymentResponse:
    # Prefect's own loader looks in the current folder first, where the user may have a package called `flows`.
    flow: Flow[..., Any] = resolve_name(declared["entrypoint"])
    name = f"{FLOW}/{declared['name']}"
    schedules = [
        DeploymentScheduleCreate(
            schedule=CronSchedule(cron=each["cron"], timezone=each["timezone"]),
            slug=each["slug"],
            active=each["active"],
        )
        for each in declared["schedules"]
    ]
    try:
        found = client.read_deployment_by_name(name)
    except ObjectNotFound:
        found = _create(client, flow, declared, schedules)
    given = {"recipe": choices.recipe, "nightly": choices.nightly_mode if schedules else None}
    update = DeploymentUpdate(
        entrypoint=declared["entrypoint"],
        version=flow.version,
        parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
        parameters=found.parameters | {key: value for key, value in given.items() if value},
    )
    try:
        client.update_deployment(found.id, update)
    except PrefectHTTPStatusError as error:
        if error.response.status_code != 409:
            raise
        raise UserError(f"The saved parameters of {name} do not fit this version. {error.response.text}") from None
    if schedules and choices.nightly is not None:
        _switch_schedules(client, found, schedules, is_on=choices.nightly)
    return client.read_deployment(found.id)


def _create(
    client: SyncPrefectClient, flow: Flow[..., Any], declared: dict[str, Any], schedules: list[DeploymentScheduleCreate]
) -> DeploymentResponse:
    parameters, limit = dict(declared["parameters"]), declared.get("concurrency_limit")
    if parameters.get("recipe") == DEMO and may_have_gpu():
        parameters["recipe"] = "bert-base"
    created = client.create_deployment(
        client.create_flow_from_name(flow.name),
        declared["name"],
        description=declared["description"],
        entrypoint=declared["entrypoint"],
        work_pool_name=declared["work_pool"]["name"],
        parameters=parameters,
        parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
        enforce_parameter_schema=True,
        pull_steps=[],
        schedules=schedules,
        concurrency_limit=limit and limit["limit"],
        concurrency_options=limit and ConcurrencyOptions(collision_strategy=limit["collision_strategy"]),
    )
    return client.read_deployment(created)


def _switch_schedules(
    client: SyncPrefectClient, found: DeploymentResponse, declared: list[DeploymentScheduleCreate], *, is_on: bool
) -> None:
    """The user's own times stay. The declared ones come back only if no schedule is left to switch on."""
    schedules = found.schedules or (client.create_deployment_schedules(found.id, declared) if is_on else [])
    if is_on and found.paused:
        client.update_deployment(found.id, DeploymentUpdate(paused=False))
    if is_on and any(schedule.active for schedule in schedules):
        return  # one that the user has switched off beside it stays off
    for schedule in schedules:
        client.update_deployment_schedule(found.id, schedule.id, active=is_on)
