"""What runs the pipeline elsewhere, held against the schemas and the readers of those systems."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from kubeflow.training import models

from bert_core.cluster.job_watcher import LAST_CHECKPOINT_SECONDS
from bert_core.settings.options import resolve_settings
from tests.support.commands import run

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deployments"
KUBERNETES = "1.33"
OBJECTS = {
    f"{found['kind']}/{found.get('metadata', {}).get('name')}": found
    for file in sorted(FOLDER.glob("kubernetes/*.yaml"))
    for found in yaml.safe_load_all(file.read_text())
}
SERVICES = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]


def pod_templates(found):
    if isinstance(found, dict) and "template" in found:
        yield found["template"]
    elif isinstance(found, dict | list):
        for value in found.values() if isinstance(found, dict) else found:
            yield from pod_templates(value)


PODS = {pod["spec"].get("serviceAccountName"): pod for found in OBJECTS.values() for pod in pod_templates(found)}
"""By their accounts."""


@pytest.mark.parametrize("name", [name for name in OBJECTS if not name.startswith("Kustomization")])
def test_an_object_and_its_pods_fit_kubernetes_schema_and_mount_what_exists(name):
    found = OBJECTS[name]
    if found["kind"] not in ("RayCluster", "PyTorchJob"):
        kubernetes_validate.validate(found, KUBERNETES, strict=True)
    for template in pod_templates(found):
        pod = {"apiVersion": "v1", "kind": "Pod", **template}
        kubernetes_validate.validate(pod | {"metadata": template["metadata"] | {"name": "a"}}, KUBERNETES, strict=True)
        volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        assert {mount["name"] for mount in template["spec"]["containers"][0]["volumeMounts"]} == volumes.keys()
        claims = [volume["persistentVolumeClaim"] for volume in volumes.values() if "persistentVolumeClaim" in volume]
        assert all(f"PersistentVolumeClaim/{claim['claimName']}" in OBJECTS for claim in claims)


def test_the_schema_check_notices_a_misspelt_field():
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(OBJECTS["Service/prefect"] | {"spec": {"port": 1}}, KUBERNETES, strict=True)


def test_rays_autoscaler_reads_gpu_workers_that_start_from_zero():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    cluster = OBJECTS["RayCluster/bert"]
    config = _derive_autoscaling_config_from_ray_cr(cluster | {"metadata": {"name": "bert", "namespace": "any"}})
    workers = config["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["max_workers"], workers["resources"]["GPU"]) == (0, 2, 8)
    assert f"\nray=={cluster['spec']['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()


def require_fit(value, kind):
    """Against the models that Kubeflow generates from its schema."""
    if inner := re.fullmatch(r"dict\(str, (.+)\)", kind):
        for each in value.values():
            require_fit(each, inner[1])
    elif kind.startswith("list[K8s"):  # Kubernetes' own schema checks these
        assert isinstance(value, list)
    elif kind.startswith("KubeflowOrg"):
        model = getattr(models, kind)
        types = {name: model.openapi_types[attribute] for attribute, name in model.attribute_map.items()}
        for name, each in value.items():
            require_fit(each, types[name])
    else:
        assert type(value).__name__ == ("dict" if kind.startswith("V1") else kind)


def test_the_pytorchjob_fits_kubeflows_schema_and_our_command():
    job = OBJECTS["PyTorchJob/bert-train"]
    require_fit(job, "KubeflowOrgV1PyTorchJob")
    (container,) = next(pod_templates(job))["spec"]["containers"]
    assert run(*container["command"][1:], *container["args"], "--help").status == 0
    assert resolve_settings(container["args"][1]).trains


def test_the_pytorchjob_has_the_metrics_without_which_it_never_scales():
    policy = OBJECTS["PyTorchJob/bert-train"]["spec"]["elasticPolicy"]
    target = {"scaleTargetRef": {"kind": "PyTorchJob", "name": "bert-train"}}
    spec = target | {name: policy[name] for name in ("minReplicas", "maxReplicas", "metrics")}
    autoscaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "a"}}
    kubernetes_validate.validate(autoscaler | {"spec": spec}, KUBERNETES, strict=True)
    (metric,) = policy["metrics"]
    assert metric["resource"]["name"] in PODS["bert-train"]["spec"]["containers"][0]["resources"]["requests"]


def test_each_kind_of_pod_has_its_own_account_and_only_rays_head_can_call_kubernetes():
    accounts = {found["metadata"]["name"]: found for found in OBJECTS.values() if found["kind"] == "ServiceAccount"}
    assert len(PODS) == sum(1 for found in OBJECTS.values() for _ in pod_templates(found))
    assert PODS.keys() == accounts.keys()
    assert [name for name, each in accounts.items() if each.get("automountServiceAccountToken", True)] == ["ray-head"]
    assert PODS["ray-head"] is OBJECTS["RayCluster/bert"]["spec"]["headGroupSpec"]["template"]


def test_a_pod_can_be_reached_only_by_those_that_work_with_it():
    def selected(selector):
        wanted = selector["podSelector"].get("matchLabels", {}).items()
        assert selector.keys().isdisjoint({"namespaceSelector", "ipBlock"})
        return {name for name, pod in PODS.items() if wanted <= pod["metadata"]["labels"].items()}

    policies = [found["spec"] for found in OBJECTS.values() if found["kind"] == "NetworkPolicy"]
    assert {"podSelector": {}, "policyTypes": ["Ingress"]} in policies
    allowed = {
        (source, target, port["port"])
        for policy in policies
        for target in selected(policy)
        for rule in policy.get("ingress", [])
        for peer in rule["from"]
        for source in selected(peer)
        for port in rule.get("ports", [{"port": "any"}])
    }
    rays = ("ray-head", "ray-worker")
    assert allowed == {
        ("prefect-worker", "prefect", 4200),
        ("prefect-worker", "ray-head", 8265),
        ("bert-train", "bert-train", "any"),
        *((source, target, "any") for source in rays for target in rays),
    }
    applied = OBJECTS["Kustomization/None"]["resources"]
    assert {file.name for file in FOLDER.glob("kubernetes/*")} == {*applied, "kustomization.yaml", "pytorchjob.yaml"}


def test_on_kubernetes_prefects_login_comes_from_a_secret_that_the_user_makes():
    def variable(pod, name):
        (found,) = [each for each in PODS[pod]["spec"]["containers"][0]["env"] if each["name"] == name]
        return found["valueFrom"]

    secret = {"secretKeyRef": {"name": "prefect-login", "key": "login"}}
    assert variable("prefect", "PREFECT_SERVER_API_AUTH_STRING") == secret
    assert variable("prefect-worker", "PREFECT_API_AUTH_STRING") == secret
    assert not [name for name in OBJECTS if name.startswith("Secret/")]


def test_under_compose_prefect_reads_a_login_that_has_no_default_and_allows_one_origin():
    text = (FOLDER / "compose.yaml").read_text()
    assert "${SECRET:?" in text
    assert not re.search(r"\$\{SECRET:?-", text)
    variables = SERVICES["prefect"]["environment"] | SERVICES["worker"]["environment"]
    variables = {
        name: value.replace("${SECRET}", "given") for name, value in variables.items() if name != "PREFECT_HOME"
    }
    script = """
from prefect.settings import Settings
server, client = Settings().server.api, Settings().api
print(server.auth_string.get_secret_value(), client.auth_string.get_secret_value(), server.cors_allowed_origins)"""
    read = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, check=True)
    assert read.stdout.split() == [b"admin:given", b"admin:given", b"http://127.0.0.1:4200"]


def test_under_compose_only_the_s3_port_of_seaweedfs_can_be_reached():
    seaweedfs = SERVICES["seaweedfs"]
    flags = dict(flag.split("=") for flag in seaweedfs["command"] if "=" in flag)
    assert (seaweedfs["command"][0], seaweedfs["network_mode"]) == ("server", "service:s3")
    assert [value for name, value in flags.items() if name.endswith("bind")] == ["127.0.0.1"]
    assert SERVICES["s3"]["command"][-1] == f"TCP:127.0.0.1:{flags['-s3.port']}"
    published = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert published == ["127.0.0.1:8333:8333", "127.0.0.1:4200:4200"]


def test_a_worker_that_is_stopped_has_time_for_its_last_checkpoint():
    seconds = [PODS[name]["spec"]["terminationGracePeriodSeconds"] for name in ("prefect-worker", "bert-train")]
    seconds.append(int(SERVICES["worker"]["stop_grace_period"].removesuffix("s")))
    assert min(seconds) > LAST_CHECKPOINT_SECONDS + 30


def test_the_image_installs_into_an_externally_managed_python_and_starts_our_worker():
    text = (FOLDER / "Dockerfile").read_text()
    assert re.findall(r"(\S+) python -m pip install", text) == ["PIP_BREAK_SYSTEM_PACKAGES=1"]
    program, *arguments = yaml.safe_load(text.rpartition("CMD ")[2])
    assert run(*arguments, "--help", program=program).status == 0


def test_compose_fits_its_specification():
    checked = run("--builtin-schema", "vendor.compose-spec", FOLDER / "compose.yaml", program="check-jsonschema")
    assert checked.status == 0, checked.stdout


def test_the_scripts_pass_shellcheck():
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    scripts = [ROOT / ".ci/run", *FOLDER.rglob("*.sbatch")]
    checked = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True, check=False)
    assert (len(scripts), checked.returncode) == (2, 0), checked.stdout
