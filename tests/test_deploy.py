"""The Kubernetes manifests, as far as they can be tried without a cluster. `make manifests` asks a real API server."""

import os

import httpx
import pytest
from ruamel.yaml import YAML

from gateway.config import load_config
from gateway.process.runtime import EXIT_TIME
from gateway.tools.findings import findings
from tests.command import Process
from tests.kubelet import project
from tests.paths import ROOT
from tests.wire import eventually, reply

FOLDER = ROOT / "deploy"
KUSTOMIZATION = YAML(typ="safe").load(FOLDER / "kustomization.yaml")
OBJECTS = {
    each["kind"]: each for name in KUSTOMIZATION["resources"] for each in YAML(typ="safe").load_all(FOLDER / name)
}
TEMPLATE = OBJECTS["Deployment"]["spec"]["template"]
(CONTAINER,) = TEMPLATE["spec"]["containers"]
PORTS = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
PROBES = {kind: CONTAINER[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")}


def mount(root, redis_url):
    """Lays out the pod's volumes under `root`, and returns its configuration file."""
    (generated,) = KUSTOMIZATION["configMapGenerator"]
    config_maps = {generated["name"]: {name: (FOLDER / name).read_text() for name in generated["files"]}}
    secret = {"admin-token": "sixteen-characters", "store-key": "k" * 16, "api-key": "first", "redis-url": redis_url}
    volumes = {volume["name"]: volume for volume in TEMPLATE["spec"]["volumes"]}
    for each in CONTAINER["volumeMounts"]:
        volume, folder = volumes[each["name"]], root / each["mountPath"][1:]
        folder.mkdir(parents=True)
        if "emptyDir" not in volume:
            project(folder, secret if "secret" in volume else config_maps[volume["configMap"]["name"]])
    return root / CONTAINER["args"][1][1:]


@pytest.fixture
def config(tmp_path):
    return load_config(mount(tmp_path, "redis://127.0.0.1"))


def test_the_configuration_passes_a_strict_check(config):
    assert list(findings(config)) == []


def test_the_drain_fits_the_grace_period(config):
    limits = config.limits
    assert limits.drain_delay > 0
    assert limits.drain_delay + limits.drain + EXIT_TIME < TEMPLATE["spec"]["terminationGracePeriodSeconds"]


def test_the_probes_and_the_service_lead_to_ports_on_the_pods_address(config):
    (served,) = OBJECTS["Service"]["spec"]["ports"]
    assert str(config.listen) == f"0.0.0.0:{PORTS[served['targetPort']]}"
    assert {f"0.0.0.0:{PORTS[probe['port']]}" for probe in PROBES.values()} == {str(config.admin.listen)}


def test_the_other_objects_choose_the_deployments_pods():
    labels, target = TEMPLATE["metadata"]["labels"], OBJECTS["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert OBJECTS["Service"]["spec"]["selector"] == labels
    assert OBJECTS["PodDisruptionBudget"]["spec"]["selector"] == {"matchLabels": labels}
    assert OBJECTS[target["kind"]]["metadata"]["name"] == target["name"]


class Container(Process):
    """The container's command as a process, with `root` for its file system, on free ports of loopback."""

    def __init__(self, root, redis_url):
        self.root, self.file, self.peers = root, mount(root, redis_url), []

    async def start(self, **variables):
        (program,), (verb, _, *options) = CONTAINER["command"], CONTAINER["args"]
        assert verb == "run"
        variables |= {each["name"]: each["value"].replace("/", f"{self.root}/", 1) for each in CONTAINER["env"]}
        variables |= {"GATEWAY_LISTEN": "127.0.0.1:0", "GATEWAY_ADMIN__LISTEN": "127.0.0.1:0"}
        return await super().start(*options, module=program, env=os.environ | variables, cwd=self.root)

    def read_only_files(self):
        volumes = [self.root / each["mountPath"][1:] for each in CONTAINER["volumeMounts"] if not each.get("readOnly")]
        return {file for file in self.root.rglob("*") if not any(map(file.is_relative_to, volumes))}

    async def probes(self):
        """The kubelet sends the pod's address as Host, and has no token."""
        headers = {"Host": f"10.244.1.7:{PORTS['admin']}", "User-Agent": "kube-probe/1.34"}
        async with httpx.AsyncClient(base_url=self.admin_url, headers=headers, trust_env=False, verify=False) as client:
            return {kind: (await client.get(probe["path"])).status_code for kind, probe in PROBES.items()}


async def test_the_containers_command_answers_its_probes_follows_a_secret_and_drains(tmp_path, redis, upstream):
    api, container = await upstream(reply(201)), Container(tmp_path / "root", redis.url)
    files = container.read_only_files()
    await container.start(API_URL=api.url)
    try:
        assert await container.probes() == {"startup": 200, "readiness": 200, "liveness": 200}
        assert (await container.admin("/metrics")).status_code == 401
        for _ in range(2):
            assert (await container.get("/orders", "POST", b"Idempotency-Key: 1", body=b"{}")).status == 201
        assert len(api.requests) == 1
        assert container.read_only_files() == files | {container.output}

        secrets = container.root / "secrets"
        project(secrets, {file.name: file.read_text() for file in secrets.glob("[!.]*")} | {"api-key": "second"})
        await eventually(lambda: "reloaded" in container.log)

        redis.kill()  # all pods share it, so none may leave the Service or be restarted for it
        assert (await container.get("/orders", "POST", b"Idempotency-Key: 2", body=b"{}")).status == 503
        assert set((await container.probes()).values()) == {200}

        container.process.terminate()
        await eventually(lambda: "draining" in container.log)
        assert await container.probes() == {"startup": 200, "readiness": 503, "liveness": 200}
        assert (await container.get("/orders")).status == 201
        assert [sent["x-api-key"] for sent in api.requests] == ["first", "second"]
    finally:
        await container.stop()
