"""Validates Kubernetes manifests against a real kube-apiserver on loopback. There is no node, so no pod runs.

It needs etcd, kube-apiserver and kubectl on PATH. It ends by breaking the manifests in several ways, and fails unless
the server refuses each.
"""

import argparse
import json
import secrets
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from ruamel.yaml import YAML

from loadtests.rig import SOURCE, Rig, program

NAMESPACE = "restricted"
BREAKS = [
    ('"readinessProbe"', '"readynessProbe"', "unknown field"),
    ('"containerPort": 9999', '"containerPort": 99999', "must be between 1 and 65535"),
    ('"allowPrivilegeEscalation": false', '"allowPrivilegeEscalation": true', "violates PodSecurity"),
    ('"policy/v1"', '"policy/v1beta1"', "no matches for kind"),
]
"""Text of the manifests as JSON, what replaces it, and what the refusal must say."""


class Cluster:
    """An API server with one namespace, which enforces the `restricted` Pod Security level."""

    def __init__(self, rig: Rig) -> None:
        port, token = rig.port(), secrets.token_hex()
        _start_api_server(rig, port, token)
        self._kubectl = [
            *(program("kubectl"), f"--kubeconfig={rig.write('kubeconfig', '')}", f"--cache-dir={rig.folder}/cache"),
            *(f"--server=https://127.0.0.1:{port}", f"--certificate-authority={rig.folder}/apiserver.crt"),
            *(f"--token={token}", f"--namespace={NAMESPACE}"),
        ]
        ends = time.monotonic() + 120
        while (ready := self.kubectl("get", "--raw=/readyz")).returncode:
            if time.monotonic() > ends:
                sys.exit(f"kube-apiserver is not ready: {ready.stderr}")
            time.sleep(0.5)
        self.output("create", "namespace", NAMESPACE)
        self.output("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        self.output("create", "serviceaccount", "default")  # a controller would

    def kubectl(self, *arguments: str, text: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run([*self._kubectl, *arguments], input=text, capture_output=True, text=True, timeout=60)

    def output(self, *arguments: str) -> str:
        result = self.kubectl(*arguments)
        return sys.exit(result.stderr) if result.returncode else result.stdout

    def submit(self, manifests: str) -> subprocess.CompletedProcess[str]:
        options = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
        return self.kubectl("create", *options, "--filename=-", text=manifests)


def _start_api_server(rig: Rig, port: int, token: str) -> None:
    etcd_port, peers = rig.port(), f"http://127.0.0.1:{rig.port()}"
    etcd = f"http://127.0.0.1:{etcd_port}"
    rig.start(
        etcd_port,
        *(program("etcd"), f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
        *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
        f"--initial-cluster=default={peers}",
    )
    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    key, tokens = rig.write("accounts.key", pem.decode()), rig.write("tokens.csv", f"{token},check,1,system:masters")
    rig.start(
        port,
        *(program("kube-apiserver"), f"--etcd-servers={etcd}", f"--cert-dir={rig.folder}", f"--secure-port={port}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(f"--token-auth-file={tokens}", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/24"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        "--service-account-issuer=https://127.0.0.1",
    )


def with_pods(rendered: str) -> str:
    """As JSON, with a pod of each Deployment, since Pod Security refuses only pods."""
    items: list[dict[str, Any]] = list(YAML(typ="safe").load_all(rendered))
    for item in list(items):
        item["metadata"].pop("namespace", None)
        if item["kind"] == "Deployment":
            template = item["spec"]["template"]
            metadata = template["metadata"] | {"name": item["metadata"]["name"]}
            items.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
    return "\n".join(map(json.dumps, items))


def main(folder: Path) -> None:
    with Rig() as rig:
        cluster = Cluster(rig)
        manifests = with_pods(cluster.output("kustomize", str(folder)))
        result = cluster.submit(manifests)
        print(result.stdout, end="")
        if result.returncode:
            sys.exit(result.stderr)
        for text, broken, refusal in BREAKS:
            result = cluster.submit(manifests.replace(text, broken))
            if not result.returncode or refusal not in result.stderr:
                sys.exit(f"{broken} in the place of {text} was not refused with {refusal!r}\n{result.stderr}")
            print(f"refused, as it must be: {broken}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=SOURCE / "deploy", help="it has a kustomization.yaml")
    main(parser.parse_args().folder)
