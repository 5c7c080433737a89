import configparser
import json
import re
import shlex
from importlib.metadata import distribution, version

import jsonschema
import kubernetes_validate
import pytest
import typer.main
import yaml

from tests.support import ROOT, volley
from volley.cli import app

DEPLOY = ROOT / "deploy"
KUBERNETES = "1.34"
OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for name in ("storage", "rayjob", "serve")
    for each in yaml.safe_load_all((DEPLOY / f"{name}.yaml").read_text())
}
JOB = OBJECTS["RayJob", "volley"]["spec"]
CLUSTER = JOB["rayClusterSpec"]
HEAD = CLUSTER["headGroupSpec"]["template"]
SERVER = OBJECTS["Deployment", "volley-policy"]["spec"]["template"]
PODS = [HEAD, SERVER, *(group["template"] for group in CLUSTER["workerGroupSpecs"])]
LAUNCHER = yaml.safe_load((DEPLOY / "cluster.yaml").read_text())


def container(pod):
    (only,) = pod["spec"]["containers"]
    return only


def commands():
    yield shlex.split(JOB["entrypoint"])
    yield container(SERVER)["command"]
    for page in ("deploy.md", "weights.md"):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("\\\n", " ")
        for line in re.findall(r"^volley .*", text, re.MULTILINE):
            yield shlex.split(line, comments=True)


def settings(command):
    return [command[i + 1] for i, word in enumerate(command) if word == "--set"]


def test_everything_from_kubernetes_fits_its_schemas():
    built_in = [each for (kind, _), each in OBJECTS.items() if kind != "RayJob"]
    templates = [
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}, "template": pod}
        for pod in PODS
    ]
    for each in built_in + templates:
        kubernetes_validate.validate(each, KUBERNETES, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(templates[0] | {"template": {"spek": {}}}, KUBERNETES, strict=True)


def test_the_launcher_config_fits_rays_schema():
    schema = distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text()
    jsonschema.validate(LAUNCHER, json.loads(schema))
    nodes = LAUNCHER["available_node_types"]
    assert LAUNCHER["head_node_type"] in nodes
    assert LAUNCHER["max_workers"] == sum(node.get("max_workers", 0) for node in nodes.values())


@pytest.mark.parametrize("command", list(commands()), ids=lambda command: command[1])
def test_a_command_parses(command):
    _, name, *arguments = command
    context = typer.main.get_command(app).commands[name].make_context(name, arguments)
    assert context.params and not context.args


def test_the_settings_exist():
    given = [f"--set={setting}" for command in commands() for setting in settings(command)]
    done = volley("config", "reacher", *given)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("name", "pod", "command"),
    [
        ("volley-run", HEAD, JOB["entrypoint"]),
        ("volley-policy", SERVER, " ".join(container(SERVER)["command"])),
    ],
    ids=["run", "policy"],
)
def test_a_service_reaches_ports_that_its_pod_listens_on(name, pod, command):
    service = OBJECTS["Service", name]["spec"]
    assert [each for each in PODS if each.get("metadata", {}).get("labels") == service["selector"]] == [pod]
    ports = {port["name"]: port["containerPort"] for port in container(pod)["ports"]}
    listening = set(map(int, re.findall(r"0\.0\.0\.0:(\d+)", command)))
    assert {ports[port["targetPort"]] for port in service["ports"]} == listening


def test_tokens_come_from_the_secret_and_only_the_head_has_the_admin_token():
    def keys(pod):
        return {each["name"]: each["valueFrom"]["secretKeyRef"]["key"] for each in container(pod)["env"]}

    assert keys(HEAD) == {"VOLLEY_TOKEN": "weights", "VOLLEY_ADMIN_TOKEN": "admin"}
    assert keys(SERVER) == {"VOLLEY_TOKEN": "weights"}


def test_a_retry_and_the_server_find_the_run_on_the_lasting_volume():
    command = shlex.split(JOB["entrypoint"])
    assert JOB["backoffLimit"] > 0 and "--resume-if-exists" in command
    storage = dict(setting.split("=") for setting in settings(command))["checkpoint.storage"]
    assert storage in container(SERVER)["command"]
    for pod in (HEAD, SERVER):
        (mount,) = [each for each in container(pod)["volumeMounts"] if storage.startswith(each["mountPath"])]
        (volume,) = [each for each in pod["spec"]["volumes"] if each["name"] == mount["name"]]
        assert ("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]) in OBJECTS


def test_every_node_has_one_image_with_the_pinned_ray():
    (image,) = {container(pod)["image"] for pod in PODS} | {LAUNCHER["docker"]["image"]}
    assert image.endswith(f":{version('volley-rl')}")
    assert f"ray=={CLUSTER['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_the_image_is_given_every_package():
    lines = (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines()
    given = {line[1:] for line in lines if line.startswith("!")}
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    assert {name.rstrip("*") for name in setup["options.packages.find"]["include"].split()} <= given
    assert all((ROOT / name).exists() for name in given)
