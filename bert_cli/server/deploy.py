"""Registers the deployments of `prefect.yaml`, and more of them if several recipes are given.

A deployment that exists gets the installed code, and keeps all that the user has set in it.
"""

from contextlib import suppress
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

import yaml
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags
from prefect.client.schemas.objects import ConcurrencyOptions
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound, PrefectHTTPStatusError
from prefect.flows import Flow
from prefect.workers.process import ProcessWorker

from bert_cli.server.deployment_options import DeploymentChoices
from bert_cli.server.heartbeats import FLOW, watch_heartbeats
from bert_core.errors import UserError
from bert_core.hardware.devices import may_have_gpu
from bert_core.recipes import DEMO

POOL = "bert-pipeline"
RECIPE_TAG = "bert-pipeline-recipe"
"""Marks the copies of `full` and `nightly` that serve one recipe, so that a later start finds them."""

Declaration = dict[str, Any]
"""An entry under `deployments` in `prefect.yaml`."""


def deploy(client: SyncPrefectClient, choices: DeploymentChoices) -> dict[str, DeploymentResponse]:
    """Creates or updates the work pool and the deployments, and returns the deployments by name."""
    with suppress(ObjectAlreadyExists):
        template = ProcessWorker.get_default_base_job_template()
        client.create_work_pool(WorkPoolCreate(name=POOL, type=ProcessWorker.type, base_job_template=template))
    watch_heartbeats()
    project = yaml.safe_load(files("flows").joinpath("prefect.yaml").read_text(encoding="utf-8"))
    standard = {declared["name"]: declared for declared in project["deployments"]}
    first_recipe = next(iter(choices.recipes.values()), None)
    deployed = {name: _deploy(client, declared, first_recipe, choices) for name, declared in standard.items()}
    for name, recipe in _recipe_deployments(client, choices).items():
        if original := standard.get(name.partition("-")[0]):
            deployed[name] = _deploy(client, original | {"name": name, "tags": [RECIPE_TAG]}, recipe, choices)
    return deployed


def _recipe_deployments(client: SyncPrefectClient, choices: DeploymentChoices) -> dict[str, str | None]:
    """Maps each `full-NAME` and `nightly-NAME` to its recipe. One from an earlier start maps to None."""
    tagged = DeploymentFilter(tags=DeploymentFilterTags(all_=[RECIPE_TAG]))
    recipes: dict[str, str | None] = {found.name: None for found in client.read_deployments(deployment_filter=tagged)}
    if len(given := list(choices.recipes.items())) > 1:
        recipes |= {f"full-{name}": recipe for name, recipe in given}
        recipes |= {f"nightly-{name}": recipe for name, recipe in given[1:]}  # `nightly` itself serves the first
    return recipes


def _deploy(
    client: SyncPrefectClient, declared: Declaration, recipe: str | None, choices: DeploymentChoices
) -> DeploymentResponse:
    # Prefect's own loader looks in the current folder first, where the user may have a package called `flows`.
    flow: Flow[..., Any] = resolve_name(declared["entrypoint"])
    name, is_nightly = f"{FLOW}/{declared['name']}", bool(declared["schedules"])
    try:
        found = client.read_deployment_by_name(name)
    except ObjectNotFound:
        found = _create(client, flow, declared)
    given = {"recipe": recipe, "nightly": choices.nightly_mode if is_nightly else None}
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
    if is_nightly and choices.nightly is not None:
        _switch_schedules(client, found, declared, is_on=choices.nightly)
    return client.read_deployment(found.id)


def _create(client: SyncPrefectClient, flow: Flow[..., Any], declared: Declaration) -> DeploymentResponse:
    parameters, limit = dict(declared["parameters"]), declared.get("concurrency_limit")
    if parameters.get("recipe") == DEMO and may_have_gpu():
        parameters["recipe"] = "bert-base"
    created = client.create_deployment(
        client.create_flow_from_name(flow.name),
        declared["name"],
        description=declared["description"],
        tags=declared.get("tags"),
        entrypoint=declared["entrypoint"],
        work_pool_name=declared["work_pool"]["name"],
        parameters=parameters,
        parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
        enforce_parameter_schema=True,
        pull_steps=[],
        schedules=_schedules(declared),
        concurrency_limit=limit and limit["limit"],
        concurrency_options=limit and ConcurrencyOptions(collision_strategy=limit["collision_strategy"]),
    )
    return client.read_deployment(created)


def _schedules(declared: Declaration) -> list[DeploymentScheduleCreate]:
    return [
        DeploymentScheduleCreate(
            schedule=CronSchedule(cron=each["cron"], timezone=each["timezone"]),
            slug=each["slug"],
            active=each["active"],
        )
        for each in declared["schedules"]
    ]


def _switch_schedules(
    client: SyncPrefectClient, found: DeploymentResponse, declared: Declaration, *, is_on: bool
) -> None:
    """Switches the schedules on or off, at the user's own times. The declared ones return only if none is left."""
    schedules = found.schedules
    if is_on and not schedules:
        schedules = client.create_deployment_schedules(found.id, _schedules(declared))
    if is_on and found.paused:
        client.update_deployment(found.id, DeploymentUpdate(paused=False))
    if is_on and any(schedule.active for schedule in schedules):
        return  # any schedule that the user has switched off beside the active one stays off
    for schedule in schedules:
        client.update_deployment_schedule(found.id, schedule.id, active=is_on)
