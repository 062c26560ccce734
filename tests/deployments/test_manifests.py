"""What runs the pipeline elsewhere, held against the schemas and the readers of those systems."""

import re
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from kubeflow.training import models

from bert_core.options import resolve_settings
from tests.support.commands import run

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deployments"
KUBERNETES = "1.33"
OBJECTS = {
    f"{found['kind']}/{found.get('metadata', {}).get('name')}": found
    for file in sorted(FOLDER.glob("kubernetes/*.yaml"))
    for found in yaml.safe_load_all(file.read_text())
}


def pod_templates(found):
    if isinstance(found, dict) and "template" in found:
        yield found["template"]
    elif isinstance(found, dict | list):
        for value in found.values() if isinstance(found, dict) else found:
            yield from pod_templates(value)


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


def test_compose_fits_its_specification():
    checked = run("--builtin-schema", "vendor.compose-spec", FOLDER / "compose.yaml", program="check-jsonschema")
    assert checked.status == 0, checked.stdout


def test_the_scripts_pass_shellcheck():
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    scripts = [ROOT / ".ci/run", *FOLDER.rglob("*.sh"), *FOLDER.rglob("*.sbatch")]
    checked = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True, check=False)
    assert (len(scripts), checked.returncode) == (3, 0), checked.stdout
