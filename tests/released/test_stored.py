import json
import re
import shutil
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from ruamel.yaml import YAML

from eats.launcher import System
from tests.command import command
from tests.eats.conftest import connect, log_in
from tests.released.stored import ADDED, DRILLED, SERVICES
from tests.released.upgrade import STEPS

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


@pytest.fixture
def configuration(release, authority):
    issued = authority.issue_cert("localhost")
    certificate = issued.cert_chain_pems[0]
    certificate.write_to_path(release / "cert.pem")
    issued.private_key_pem.write_to_path(release / "key.pem")
    public_key = x509.load_pem_x509_certificate(certificate.bytes()).public_key()
    (release / "public.pem").write_bytes(public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    return release / "gateway.yaml"


def upgraded(text, steps):
    for old, new in steps:
        text = text.replace(old, new)
    return text


def test_a_configuration_with_every_key_passes_a_strict_check_after_the_upgrade_steps(configuration):
    configuration.write_text(upgraded(configuration.read_text(), STEPS))
    result = command("check", configuration, "--strict")
    assert result.returncode == 0, result.stdout + result.stderr


def has_key(node, path):
    if not path:
        return True
    if isinstance(node, list):
        return any(has_key(item, path) for item in node)
    return isinstance(node, dict) and any(has_key(node[key], path[1:]) for key in node if path[0] in (key, "*"))


def test_that_configuration_has_every_key_of_its_release(release):
    document = YAML(typ="safe").load(release / "gateway.yaml")
    names = [name for name in json.loads((release / "surface.json").read_text()) if name.startswith("config > ")]
    assert names
    # A default or a named step has the keys of an upstream, a route or a step, which are looked for there.
    names = [name for name in names if not re.match(r"config > (defaults > \w+|steps > \*) > ", name)]
    assert [name for name in names if not has_key(document, name.split(" > ")[1:])] == []


def test_a_saved_drill_still_matches(release):
    result = command("drill", release / "drill.yaml", "--expect", release / "drill.json")
    assert result.returncode == 0, result.stdout + result.stderr


def test_an_answers_file_gives_the_same_healthy_responses(release):
    def healthy(text):
        return [request["outcomes"][0] for request in json.loads(text)["requests"]]

    result = command("drill", release / "drill.yaml", *DRILLED, "--answers", release / "answers.json", "--json")
    assert result.returncode == 0, result.stderr
    for now, saved in zip(healthy(result.stdout), healthy((release / "drill.json").read_text()), strict=True):
        assert now["status"] == saved["status"]
        assert now["body"] == saved["body"]


def test_the_services_open_their_databases_with_every_update(release):
    for name in SERVICES:
        (release / f"{name}.db").rename(release / f"{name}.sqlite3")
    with System.isolated(release) as system:
        system.start(*SERVICES)
        with connect(system, "monolito") as monolito, connect(system, "distancia") as distancia:
            owner = log_in(monolito, "longfu")
            restaurant = monolito.get("/parceiros/restaurantes/1", headers=owner).json()
            assert restaurant["nome"] == "Long Fu São João"
            assert restaurant["cep"] == "71503510"
            assert restaurant["tipoDeCozinha"]["id"] == 2
            assert restaurant["taxaDeEntregaEmReais"] == 7.5
            assert distancia.get("/restaurantes/1").json() == {"id": 1, "cep": "71503510", "tipoDeCozinhaId": 2}
            assert distancia.get("/restaurantes/99").json() == ADDED

            outdated = {"cep": "70238500", "tipoDeCozinhaId": 1, "revision": 1}
            assert distancia.put("/restaurantes/1", json=outdated).status_code == 409
            renamed = monolito.put("/parceiros/restaurantes/1", json=restaurant | {"nome": "Fu"}, headers=owner)
            assert renamed.json()["nome"] == "Fu"
